// The configuration of a call: what to compute, and optionally how to tile it. docs/glossary.md defines the terms.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "attnjit/dtype.hpp"

namespace attnjit {

enum class Pass : std::uint8_t { forward, backward };

/// Says where the queries stand among the keys. With `bottom_right` a query's position is `row + keys - queries`, so
/// the last query is level with the last key. With `top_left` its position is its row.
enum class Align : std::uint8_t { bottom_right, top_left };

/// A sliding window. A query at position q sees the keys from `q - left` to `q + right`, and -1 leaves that end
/// unbounded.
struct Window {
  int left = -1;
  int right = -1;

  auto operator<=>(const Window&) const = default;
};

/// The built-in masks. A key is visible only if all of them, and any mask function or mask tensor, allow it.
struct Mask {
  /// If true, a query sees only the keys up to and including its own position.
  bool causal = false;
  Align align = Align::bottom_right;
  Window window{};
  /// Unless this is 0, positions are cut into chunks of this length, and a query sees only the keys in its own chunk.
  int chunk = 0;
  /// Each element of `Extras::block_mask` stands for a square of this many queries and this many keys.
  int block_size = 128;
  /// An entry e of `Extras::key_indices` names this many keys, from `e · index_block` on.
  int index_block = 1;

  auto operator<=>(const Mask&) const = default;
};

enum class ScheduleKind : std::uint8_t {
  /// All warps of a thread block load together, and then compute together. It works on any target and with any strides.
  cooperative,
  /// Some warps load while the others compute, in persistent thread blocks. It needs sm_90a and aligned strides.
  specialised,
  /// Several warpgroups share the wide rows of one tile. It needs sm_90a, and is for the calls that have
  /// `ProblemClass::values_in_keys`.
  latent,
  /// One warp starts all the matmuls, whose results stay in Blackwell's tensor memory. It needs sm_100a or sm_103a. It
  /// has never run on a GPU, so there it is the default only after `attnjit verify` has passed.
  tensor_memory,
};

/// Says how the work is tiled. Fields that are left unset are chosen for the target. A field that is set is either
/// honoured or refused with a UsageError. docs/schedules.md gives the ranges.
struct Schedule {
  std::optional<ScheduleKind> kind{};
  /// The rows in a tile of scores. This is its number of queries, times `block_h`.
  std::optional<int> block_m{};
  /// The keys in a tile of scores.
  std::optional<int> block_n{};
  /// The columns of an output that one thread block computes. If that is less than the head dim, the scores are
  /// computed again for each slice of this width.
  std::optional<int> block_d{};
  /// How many of a KV head's query heads share a tile, in forward only. It is a power of two, or 0 to cut the rows of
  /// all those heads into tiles together.
  std::optional<int> block_h{};
  /// The warps of a thread block that compute. The specialised schedule adds four that load.
  std::optional<int> warps{};
  /// How many buffers in shared memory each streamed tensor has: K and V in forward, and Q and dO in backward.
  std::optional<int> stages{};
  /// How many thread blocks share each tile's keys, in forward only. More than one needs a workspace and a second
  /// kernel. With 0, each call uses as many as fill the device, and with the switch "work-items" each sequence gets its
  /// own number.
  std::optional<int> splits{};
  /// Named on-or-off choices, such as {"ping-pong", false}. `Code::schedule()` lists the switches that a schedule has.
  std::map<std::string, bool> switches{};

  auto operator<=>(const Schedule&) const = default;
};

/// Describes the attention to compute. Lengths, the batch size and the numbers of heads come from each call's tensors.
struct Config {
  /// The type of q, and by default of the other tensors. e4m3 and e4m3fnuz are for forward, and give a bf16 output.
  DType dtype = DType::bf16;
  /// The type of k and v, which is `dtype` if unset. In forward it may be an 8-bit float or i8 while q has 16 bits.
  std::optional<DType> kv_dtype{};
  /// The type of o. In forward it may be set to f32, which leaves o unrounded for results that will be merged.
  std::optional<DType> out_dtype{};
  /// The head dim of q and k, from 1 to 512. It can be up to 576 if `head_dim_v` is set.
  int head_dim = 0;
  /// The head dim of v and o, from 1 to 512. It is `head_dim` if unset.
  std::optional<int> head_dim_v{};

  Mask mask{};
  /// A further condition for a key to be visible, such as "kv <= q || kv < 40". docs/functions.md describes the
  /// language, and expression.hpp builds such text from C++.
  std::string mask_function{};
  /// The factor that multiplies q·k. It may be any finite number, and is 1/sqrt(head_dim) if unset.
  std::optional<float> scale{};
  /// Unless it is 0, a scaled score becomes `softcap · tanh(score / softcap)`.
  float softcap = 0;
  /// An expression that replaces each score after the softcap, such as "score + table[h, min(abs(q - kv), 31)]".
  std::string score_function{};
  /// The probability that a weight is dropped, from 0 up to but not including 1. `RunOptions` has the seed.
  float dropout = 0;

  /// If true, backward gives the same bits for the same call on the same model of GPU. Forward always does.
  bool deterministic = false;
  /// If true, forward gives a row the same bits whatever else is in its batch, and however its sequence is divided
  /// among calls. The choice of schedule then ignores the call's shapes.
  bool batch_invariant = false;
  /// Overrides the tiling of whichever pass this configuration is compiled for.
  Schedule schedule{};
};

/// Says whether a tensor's memory suits wide copies.
enum class Strides : std::uint8_t {
  /// The last axis is contiguous, every row starts and ends at a multiple of 16 bytes, and no stride is negative.
  aligned,
  /// The strides can be anything, so rows are moved in pieces of 8 or 4 bytes where they allow it, or else by elements.
  any,
};

/// Rows are short if a sequence has at most 2048 keys.
enum class Length : std::uint8_t { short_rows, long_rows };

/// What generated code assumes about one built-in tensor.
struct TensorClass {
  DType dtype = DType::f32;
  /// For a page table, `aligned` means that its pages are multiples of 16 keys, in pools of under 16 GiB.
  Strides strides = Strides::any;
  /// True for a bias or a mask that has a single row, which all queries share.
  bool one_row = false;

  auto operator<=>(const TensorClass&) const = default;
};

using TensorClasses = std::map<std::string, TensorClass, std::less<>>;

/// What generated code assumes about a tensor that the score function or the mask function indexes.
struct IndexedClass {
  DType dtype = DType::f32;
  int rank = 1;
  bool has_gradient = false;

  auto operator<=>(const IndexedClass&) const = default;
};

using IndexedClasses = std::map<std::string, IndexedClass, std::less<>>;

/// Describes a decode call, which is a forward call with at most 16 queries in a sequence, on average. A call of either
/// pass with `Extras::key_indices` counts as a decode of single queries. For any other call, all fields are zero.
struct Decode {
  /// The number of query heads for each KV head, rounded up to a power of two and limited to 64.
  int heads = 0;
  /// The rows of a tile. It is 16 if that holds a sequence's queries for all those heads, and otherwise 64.
  int rows = 0;
  /// True if all sequences and KV heads together have at most 2¹⁷ keys, so that latency matters more than bandwidth.
  bool few_keys = false;

  auto operator<=>(const Decode&) const = default;
};

/// The little that generated code assumes about a call's tensors. `classify` finds it from the tensors, and a plan
/// refuses tensors that break its assumptions.
struct ProblemClass {
  /// The strides of every tensor that `tensors` doesn't name.
  Strides strides = Strides::aligned;
  /// Says whether a sequence has more than 2048 keys. It only picks the default schedule: every plan takes every
  /// length.
  Length length = Length::long_rows;
  /// The class of each of the `Extras` that is given, of each of their gradients, and of any other tensor that isn't
  /// aligned, by name.
  TensorClasses tensors{};
  IndexedClasses indexed{};
  /// Describes a decode call. It only picks the default schedule, and doesn't limit the tensors that a plan takes.
  Decode decode{};
  /// True for a backward call with at most 32 queries and 512 keys in a sequence, on average. It picks a default
  /// schedule that needs little workspace.
  bool short_sequences = false;
  /// True for a forward call that isn't decode, but has few queries for its keys. It picks a default schedule that
  /// packs heads and can split the keys. For backward, it says that all heads together have at most 4096 queries.
  bool few_queries = false;
  /// True for a call of latent attention: v is a view of more than 384 of the first columns of k, and the head dim is
  /// over 512 or there are `Extras::key_indices`. Backward sets it only with those lists, or with `joined_gradients`.
  bool values_in_keys = false;
  /// True if such a call has a multiple of 128 query heads for each KV head. It only picks the default schedule.
  bool large_groups = false;
  /// True if the pages are multiples of 16 keys, in pools of 16 to 64 GiB whose strides are multiples of 64 bytes. TMA
  /// can load those too, although the class of their page table is not `aligned`.
  bool large_pool = false;
  /// The next five only pick the default schedule, and are never set for a packed, paged or decode call. This one
  /// is the number of keys in a sequence, rounded up to 16, 32, 64 or 512, or else 0. For a forward call with fewer
  /// than 2048 queries in all its heads, it and the next are 0.
  int short_keys = 0;
  /// For forward, this is the number of queries in a sequence, rounded up to 128, 192 or 256, or else 0.
  int short_queries = 0;
  /// True if each KV head has several query heads. Forward sets it only with `short_queries`, and backward only if all
  /// KV heads together have at least 32,768 keys.
  bool grouped_heads = false;
  /// True for a forward call that gains if its tiles share their loads in pairs. It has very many tiles and long rows,
  /// or keys that are costly to load.
  bool paired_tiles = false;
  /// True for a backward call with 2049 to 6144 keys in a sequence.
  bool medium_rows = false;
  /// True for a backward call of latent attention whose dv is a view of the first columns of dk. That one tensor then
  /// gets the sum of both gradients.
  bool joined_gradients = false;

  auto operator<=>(const ProblemClass&) const = default;
};

// Each of these parsers accepts the enumerators' names in any letter case, with '-' or '_' between words. It throws
// UsageError for any other text.
Pass parse_pass(std::string_view text);
Align parse_align(std::string_view text);
ScheduleKind parse_schedule_kind(std::string_view text);
Strides parse_strides(std::string_view text);

/// Reads a schedule from text such as "kind=cooperative, block_m=64, query-in-registers=off". `to_string` writes the
/// same form.
Schedule parse_schedule(std::string_view text);
std::string to_string(const Schedule& schedule);

std::string_view name(Pass pass);
std::string_view name(Align align);
std::string_view name(ScheduleKind kind);
std::string_view name(Strides strides);

}  // namespace attnjit
