// The table of switches: the finer choices of a schedule, which users set by name.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "attnjit/config.hpp"
#include "ir/target.hpp"

namespace attnjit::attention {

/// The enumerators are in the order of the table's rows.
enum class Switch : std::uint8_t {
  bf16_atomics,
  dynamic_order,
  evict_first,
  fixed_reference,
  fused_prepare,
  interleave,
  multicast,
  ordered_sums,
  overlap_softmax,
  overlap_tiles,
  paired_blocks,
  paired_warps,
  ping_pong,
  polynomial_exp,
  prefetch_early,
  query_in_registers,
  single_tile,
  skip_hidden,
  softmax_turns,
  split,
  stagger,
  start_early,
  transposing_reads,
  values_in_registers,
  work_items,
};

/// A set of kernel families, with one bit for each pair of a pass and a kind of schedule.
using Families = unsigned;

constexpr Families family_bit(Pass pass, ScheduleKind kind) {
  return 1U << (2 * static_cast<int>(kind) + static_cast<int>(pass));
}

struct SwitchInfo {
  Switch id;
  /// The name that users know. Tuning files and bundles hold it too, so it can never change.
  std::string_view name;
  /// What the switch does when it is on.
  std::string_view help;
  Families families;
  /// A family has the switch only on targets with this feature, and for which this test holds, if there is one.
  ir::Feature feature = ir::Feature::core;
  bool (*suits)(const ir::TargetInfo&) = nullptr;
  /// Such a switch is on by default. When it is off, the kernels are built as if the target lacked `feature`.
  bool gates_feature = false;
  /// The tuner never changes such a switch, because giving up accuracy is the user's decision.
  bool costs_accuracy = false;

  constexpr bool belongs_to(Pass pass, ScheduleKind kind) const { return (families & family_bit(pass, kind)) != 0; }
};

inline constexpr auto switch_table = [] {
  constexpr Families cooperative_forward = family_bit(Pass::forward, ScheduleKind::cooperative);
  constexpr Families specialised_forward = family_bit(Pass::forward, ScheduleKind::specialised);
  constexpr Families latent_forward = family_bit(Pass::forward, ScheduleKind::latent);
  constexpr Families cooperative_backward = family_bit(Pass::backward, ScheduleKind::cooperative);
  constexpr Families specialised_backward = family_bit(Pass::backward, ScheduleKind::specialised);
  constexpr Families latent_backward = family_bit(Pass::backward, ScheduleKind::latent);
  constexpr Families tensor_forward = family_bit(Pass::forward, ScheduleKind::tensor_memory);
  constexpr Families tensor_backward = family_bit(Pass::backward, ScheduleKind::tensor_memory);
  constexpr Families forward = cooperative_forward | specialised_forward | latent_forward;
  constexpr Families backward = cooperative_backward | specialised_backward;
  return std::to_array<SwitchInfo>({
      {.id = Switch::bf16_atomics,
       .name = "bf16-atomics",
       .help = "dQ is added up in bf16 instead of float32, which halves that traffic but rounds at every addition.",
       .families = cooperative_backward,
       .feature = ir::Feature::bf16_atomics,
       .costs_accuracy = true},
      {Switch::dynamic_order, "dynamic-order",
       "Persistent blocks draw their tiles from a counter in memory, instead of following a fixed list.",
       specialised_forward | specialised_backward | tensor_forward},
      {Switch::evict_first, "evict-first",
       "K and V are marked to leave the L2 cache before anything else. The specialised schedule marks them only in "
       "sequences that have a single tile.",
       forward, ir::Feature::eviction_hints},
      {Switch::fixed_reference, "fixed-reference",
       "The softmax guesses that each row's reference score still suits a block of keys, and looks for the block's "
       "maximum only if the guess was wrong.",
       specialised_forward},
      {Switch::fused_prepare, "fused-prepare",
       "The kernel for dQ also works out each query's statistics, which otherwise takes a kernel of its own.",
       specialised_backward},
      {.id = Switch::interleave,
       .name = "interleave",
       .help = "The compiler is told to place the reads of LDS between the matrix instructions, and on CDNA the "
               "softmax's exponentials too.",
       .families = forward | backward,
       .feature = ir::Feature::scheduling,
       .gates_feature = true},
      {Switch::multicast, "multicast",
       "Two thread blocks take neighbouring tiles as a cluster, and each loads half of every block of keys for both.",
       specialised_forward, ir::Feature::clusters},
      {Switch::ordered_sums, "ordered-sums",
       "The first tile to reach a block of dQ stores its share, and the last rounds the sum, so that no other kernel "
       "has to clear or convert it. If the pass is deterministic, all tiles add in a fixed order.",
       specialised_backward, ir::Feature::signals},
      {Switch::overlap_softmax, "overlap-softmax",
       "A warpgroup starts on a block's exponentials while its P V for the block before is still running.",
       specialised_forward},
      {Switch::overlap_tiles, "overlap-tiles",
       "Forward starts the next tile's first Q K^T together with this tile's last P V. Backward loads the next "
       "tile's K and V early.",
       specialised_forward | specialised_backward},
      {Switch::paired_blocks, "paired-blocks",
       "Two thread blocks take neighbouring tiles and share each matmul, so that each holds only half of K and V.",
       tensor_forward},
      {Switch::paired_warps, "paired-warps",
       "Half of the warps keep dV and the other half keep dK for the same keys, which saves registers.", backward},
      {Switch::ping_pong, "ping-pong",
       "Warpgroups take turns at the matrix units, so that one multiplies while another does its softmax.",
       specialised_forward},
      {Switch::polynomial_exp, "polynomial-exp",
       "One exponential in eight is a polynomial on the ordinary arithmetic units, which relieves the special-function "
       "units.",
       tensor_forward},
      {Switch::prefetch_early, "prefetch-early",
       "A block prefetches its first tiles while the kernel before it in the stream is still ending.",
       cooperative_forward | latent_forward, ir::Feature::early_start},
      {Switch::query_in_registers, "query-in-registers",
       "Q stays in registers, instead of being read from shared memory for each block of keys.", forward},
      {Switch::single_tile, "single-tile",
       "If a sequence's keys fit one tile, one kernel does the whole pass. Longer sequences are slower with it.",
       cooperative_backward},
      {Switch::skip_hidden, "skip-hidden",
       "A warpgroup leaves out a tile's first block of keys if none of its own queries sees any of them.",
       specialised_forward},
      {Switch::softmax_turns, "softmax-turns",
       "Warpgroups take turns at the exponentials, so that only one uses the special-function units at a time.",
       specialised_forward},
      {Switch::split, "split",
       "dQ is computed by a kernel of its own, instead of being added up with atomics by the kernel for dK and dV.",
       backward},
      {Switch::stagger, "stagger",
       "Half of the waves run one barrier behind the others, so that one half multiplies Q and K while the other does "
       "its softmax.",
       cooperative_forward, ir::Feature::mfma},
      {.id = Switch::start_early,
       .name = "start-early",
       .help = "A kernel may start its preamble before the one ahead of it in the stream has ended.",
       .families = forward | backward | latent_backward | tensor_forward | tensor_backward,
       .feature = ir::Feature::early_start,
       .gates_feature = true},
      {.id = Switch::transposing_reads,
       .name = "transposing-reads",
       .help = "Operands are transposed as they are read from LDS, instead of being read one element at a time.",
       .families = forward | backward,
       .feature = ir::Feature::transposing_reads,
       .gates_feature = true},
      {.id = Switch::values_in_registers,
       .name = "values-in-registers",
       .help = "V stays in registers, instead of being read from shared memory for each block of queries.",
       .families = cooperative_backward,
       .suits = [](const ir::TargetInfo& target) { return !target.has(ir::Feature::async_copies); }},
      {Switch::work_items, "work-items",
       "A small kernel reads the sequences' lengths, and cuts the call into items of about equal cost. It needs "
       "splits=0.",
       forward | tensor_forward},
  });
}();

// The search for a schedule tries the switches in the table's order, so another order would change its results.
static_assert(std::ranges::is_sorted(switch_table, {}, &SwitchInfo::name));
static_assert(std::ranges::all_of(switch_table, [](const SwitchInfo& row) {
  return &switch_table.at(static_cast<std::size_t>(row.id)) == &row;
}));

constexpr const SwitchInfo& describe(Switch id) { return switch_table[static_cast<std::size_t>(id)]; }

/// Returns null if no switch has this name.
constexpr const SwitchInfo* find_switch(std::string_view name) {
  const auto* found = std::ranges::find(switch_table, name, &SwitchInfo::name);
  return found == switch_table.end() ? nullptr : found;
}

}  // namespace attnjit::attention
