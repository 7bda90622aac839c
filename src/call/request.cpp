#include "call/request.hpp"

#include <bit>
#include <cmath>

#include "attention/scores/user_functions.hpp"
#include "attnjit/host_function.hpp"
#include "expr/tokens.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"

namespace attnjit::detail {
namespace {

using attention::Job;
using attention::TensorId;

constexpr int max_head_dim = 512;
constexpr int latent_head_dim = 576;
constexpr int max_index_block = 1 << 16;

// Returns a head dim as tiles hold it. One over 256 is cut into slices, each of which needs whole slabs, so it is
// padded further.
int padded(int head_dim) { return std::min(round_up(head_dim, head_dim <= 256 ? 32 : 128), latent_head_dim); }

// Returns whether a factor is positive, and of such a size that a score can safely be multiplied by it or by its
// inverse.
bool is_ordinary(float factor) { return factor >= 0x1p-60F && factor <= 0x1p60F; }

void check_types(const Config& config, Pass pass) {
  const bool forward = pass == Pass::forward;
  if (!is_floating(config.dtype) || config.dtype == DType::e5m2 || (is_fp8(config.dtype) && !forward))
    refuse("dtype is {}; attention takes f16, bf16 or f32, and in forward e4m3 or e4m3fnuz", name(config.dtype));
  if (const DType kv = config.kv_dtype.value_or(config.dtype);
      kv != config.dtype && (!forward || !is_quantised(kv) || size_of(config.dtype) != 2))
    refuse("kv_dtype is {}; it must be {}, or in forward an fp8 or i8 under 16-bit queries", name(kv),
           name(config.dtype));
  const DType natural = natural_output(config.dtype);
  if (const DType out = config.out_dtype.value_or(natural); out != natural && (out != DType::f32 || !forward))
    refuse("out_dtype is {}; it must be {}, or in forward f32", name(out), name(natural));
}

void check_invariance(const Config& config, Pass pass) {
  if (!config.batch_invariant) return;
  if (pass != Pass::forward) refuse("batch_invariant is for forward; for backward, see deterministic");
  if (config.dropout != 0)
    refuse("dropout's mask depends on a sequence's place in the batch, so it can't be batch_invariant");
}

void check_numbers(const Config& config) {
  const auto check_head_dim = [](const char* field, int value, int most) {
    if (value < 1 || value > most) refuse("{} is {}; it must be from 1 to {}", field, value, most);
  };
  check_head_dim("head_dim", config.head_dim, config.head_dim_v ? latent_head_dim : max_head_dim);
  check_head_dim("head_dim_v", config.head_dim_v.value_or(1), max_head_dim);

  const auto [left, right] = config.mask.window;
  if (left < -1 || right < -1)
    refuse("the window is {},{}; each side must be 0 or more, or -1 for no bound", left, right);
  if (config.mask.chunk < 0) refuse("chunk is {}; it must be positive, or 0 for none", config.mask.chunk);
  if (config.mask.block_size < 1) refuse("the mask's block_size is {}; it must be positive", config.mask.block_size);
  if (config.mask.index_block < 1 || config.mask.index_block > max_index_block)
    refuse("index_block is {}; it must be from 1 to {}", config.mask.index_block, max_index_block);
  if (!std::isfinite(scale_of(config))) refuse("scale is {}; it must be a finite float32", scale_of(config));
  if (config.softcap != 0 && !is_ordinary(config.softcap))
    refuse("softcap is {}; it must be from 2^-60 to 2^60, or 0 for none", config.softcap);
  if (std::isnan(config.dropout) || config.dropout < 0 || config.dropout >= 1)
    refuse("dropout is {}; it must be at least 0 and under 1", config.dropout);
}

// Checks a call whose queries or keys are in several tensors.
void check_parts(const attention::Variant& variant) {
  const int slab = 128 / size_of(variant.q_dtype);
  for (const auto& [first, second] : {std::pair{TensorId::q, TensorId::q_rope}, {TensorId::k, TensorId::k_rope}}) {
    if (variant.has(second) && (variant.head_dim_v >= variant.head_dim || variant.head_dim_v % slab != 0)) {
      refuse(
          "with {}, {} has the head dim of v, which must be a multiple of {} and less than that of {}; they are {} and "
          "{}",
          name_of(second), name_of(first), slab, first == TensorId::q ? "k" : "q", variant.head_dim_v,
          variant.head_dim);
    }
  }
  if (variant.has_composite_keys() && is_fp8(variant.q_dtype))
    refuse("fp8 queries can't be used with k_rope or kv_group_descale");
  if (!variant.has(TensorId::kv_group_descale)) return;
  if (!is_quantised(variant.kv_dtype))
    refuse("kv_group_descale is for a cache of an 8-bit type, but k is {}", name(variant.kv_dtype));
  if (variant.columns(TensorId::k) != variant.head_dim_v) {
    refuse("kv_group_descale serves both k and v, so they must be equally wide; they have {} and {} columns",
           variant.columns(TensorId::k), variant.head_dim_v);
  }
}

void check_shared_keys(const attention::Variant& variant) {
  if (variant.joined_gradients && variant.dropout) refuse("dropout can't be used with a dv that is a view of dk");
  if ((variant.values_in_keys || variant.joined_gradients) && variant.head_dim_v > variant.head_dim)
    refuse("head_dim_v is {}, so v can't be a view of the {} columns of k", variant.head_dim_v, variant.head_dim);
}

void check_extras(const Config& config, const attention::Variant& variant) {
  if (variant.has(TensorId::scale) && config.scale)
    refuse("there is a scale both in the configuration and in a tensor; give one");
  for (const auto& [id, kind] : variant.tensors) {
    if (!describe(id).is_in(Job::forward) || describe(id).is_in(variant.job)) continue;
    refuse("backward takes no {}{}", name_of(id),
           id == TensorId::page_table ? "; gather the keys and values first" : "");
  }
  if (variant.has(TensorId::page_table) && variant.has(TensorId::cu_seqlens_k))
    refuse("keys can't be both paged and packed; with a page_table, give seqlens_k");
  for (const auto& [id, kind] : variant.tensors) {
    const bool is_extra_gradient =
        !describe(id).is_in(Job::forward) && describe(id).role_in(Job::backward).presence == attention::Presence::extra;
    if (const auto input = is_extra_gradient ? differentiated(id) : std::nullopt; input && !variant.has(*input))
      refuse("{} is given, but there is no {}", name_of(id), name_of(*input));
  }
  check_parts(variant);
  if (variant.has_chosen_keys() && variant.dropout) refuse("dropout can't be used with key_indices");
  for (const TensorId id : {TensorId::seed, TensorId::offset}) {
    if (variant.has(id) && !variant.dropout) refuse("a tensor gives the {}, but dropout is 0", name_of(id));
  }
}

std::map<TensorId, TensorClass> classes_by_id(const TensorClasses& tensors) {
  std::map<TensorId, TensorClass> classes;
  for (const auto& [name, kind] : tensors) {
    const attention::TensorInfo* row = attention::find_tensor(name);
    if (row == nullptr) refuse_unknown_tensor();
    classes.emplace(row->id, kind);
  }
  return classes;
}

attention::Hints hints_of(const Mask& mask, Pass pass, const ProblemClass& problem) {
  using attention::Hints;
  if (std::ranges::count(Hints::key_bounds, problem.short_keys) == 0 ||
      std::ranges::count(Hints::query_bounds, problem.short_queries) == 0) {
    refuse("the problem's class has {} as short_keys and {} as short_queries; use classify(tensors)",
           problem.short_keys, problem.short_queries);
  }
  if (pass == Pass::backward)
    return {.short_sequences = problem.short_sequences,
            .short_keys = problem.short_keys,
            .grouped_heads = problem.grouped_heads,
            .medium_rows = problem.medium_rows,
            .few_queries = problem.few_queries};
  const int right = mask.causal ? 0 : mask.window.right;
  const bool narrow_window = mask.window.left >= 0 && right >= 0 && mask.window.left < Hints::key_bounds.back() - right;
  return {.short_keys = problem.short_keys,
          .short_queries = problem.short_queries,
          .grouped_heads = problem.grouped_heads,
          .paired_tiles = problem.paired_tiles,
          .narrow_window = narrow_window};
}

}  // namespace

Request::Request(Job job, const TensorClasses& tensors) {
  variant.job = job;
  variant.tensors = classes_by_id(tensors);
}

Request::Request(const Config& config, Pass pass, const ProblemClass& problem) {
  schedule = config.schedule;
  check_types(config, pass);
  check_invariance(config, pass);
  if (!config.batch_invariant) length = problem.length;
  const bool chooses_keys = problem.tensors.contains(name_of(TensorId::key_indices));
  const bool joined_gradients = pass == Pass::backward && problem.joined_gradients;
  const bool tiles_queries = pass == Pass::forward || chooses_keys || joined_gradients;
  if (!config.batch_invariant && tiles_queries) decode = problem.decode;
  few_queries = !config.batch_invariant && pass == Pass::forward && problem.few_queries;
  if (pass == Pass::backward || !config.batch_invariant) hints = hints_of(config.mask, pass, problem);
  const bool values_in_keys = tiles_queries && problem.values_in_keys;
  large_groups = pass == Pass::forward && values_in_keys && problem.large_groups && !config.batch_invariant;
  if (decode != Decode{} && (!std::has_single_bit<unsigned>(decode.heads) || decode.heads > decode.rows ||
                             (decode.rows != 16 && decode.rows != 64)))
    refuse("the problem's class has {} heads in {} rows for decode; use classify(tensors)", decode.heads, decode.rows);
  check_numbers(config);
  const int head_dim_v = config.head_dim_v.value_or(config.head_dim);
  const int widest = std::max(config.head_dim, head_dim_v);
  variant = {.job = pass == Pass::forward ? Job::forward : Job::backward,
             .pass = pass,
             .dtype = config.dtype,
             .kv_dtype = config.kv_dtype.value_or(config.dtype),
             .out_dtype = config.out_dtype.value_or(natural_output(config.dtype)),
             .head_dim = config.head_dim,
             .head_dim_v = head_dim_v,
             .key_width = padded(pass == Pass::forward ? config.head_dim : widest),
             .value_width = padded(pass == Pass::forward ? head_dim_v : widest),
             .align = config.mask.align,
             .causal = config.mask.causal,
             .window_left = config.mask.window.left >= 0,
             .window_right = config.mask.window.right >= 0,
             .chunk = config.mask.chunk > 0,
             .softcap = config.softcap != 0,
             .dropout = config.dropout != 0,
             .index_block = config.mask.index_block,
             .ordinary_scale = is_ordinary(scale_of(config)) && !problem.tensors.contains(name_of(TensorId::scale)),
             .deterministic = config.deterministic && pass == Pass::backward,
             .batch_invariant = config.batch_invariant,
             .values_in_keys = values_in_keys,
             .joined_gradients = joined_gradients,
             .large_pool = problem.large_pool && problem.tensors.contains(name_of(TensorId::page_table)),
             .score_function = config.score_function,
             .mask_function = config.mask_function,
             .strides = problem.strides,
             .tensors = classes_by_id(problem.tensors),
             .indexed = problem.indexed};
  check_shared_keys(variant);
  if (variant.index_block != 1 && !chooses_keys)
    refuse("index_block is {}, but there is no key_indices", variant.index_block);
  check_indexed_count(variant.indexed.size());
  if (!variant.tensors.empty()) check_extras(config, variant);
}

void refuse_unknown_tensor() {
  refuse("the problem's class names a tensor that this pass doesn't take; use classify(tensors)");
}

void check_indexed_count(std::size_t count) {
  if (count > attention::FunctionTensor::most)
    refuse("the functions are given {} tensors; they can have at most {}", count, attention::FunctionTensor::most);
}

void Request::read_functions() {
  variant.traits = attention::traits_of(variant);
  const std::vector<std::string> read =
      indexed_tensors({.mask_function = variant.mask_function, .score_function = variant.score_function});
  for (const auto& [tensor, kind] : variant.indexed) {
    if (std::ranges::count(read, tensor) == 0)
      refuse("the tensor '{}' is given, but no function indexes it", expr::printable(tensor));
    if (!kind.has_gradient) continue;
    if (!is_floating(kind.dtype) || is_fp8(kind.dtype))
      refuse("{} is {}, so it has no gradient", tensor, name(kind.dtype));
    if (variant.deterministic)
      refuse("the gradient of {} is added up with atomics, so it can't be deterministic", tensor);
  }
}

float scale_of(const Config& config) {
  return config.scale.value_or(static_cast<float>(1 / std::sqrt(config.head_dim)));
}

}  // namespace attnjit::detail
