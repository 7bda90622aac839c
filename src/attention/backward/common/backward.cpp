#include "attention/backward/common/backward.hpp"

#include <fmt/core.h>

#include "attention/backward/common/backward_helpers.hpp"
#include "attention/backward/common/bias_gradient.hpp"
#include "attention/backward/common/sink_gradient.hpp"
#include "attention/backward/common/tensor_gradients.hpp"

namespace attnjit::attention {

void build_backward(const BackwardPass& pass, void (*build_queries)(const BackwardPass&),
                    void (*build_keys)(const BackwardPass&)) {
  const bool split = pass.is_split();
  if (!pass.design.queries_prepare) build_prepare(pass);
  build_clear_tensor_sums(pass);
  if (split) build_queries(pass);
  if (build_keys != nullptr) build_keys(pass);
  if (!split && !pass.design.orders_sums) build_convert_queries(pass);
  if (!pass.parts.count().is(1)) build_sum_parts(pass);
  if (pass.variant.has_bias_kernel()) build_bias_gradient(pass);
  build_convert_tensor_sums(pass);
  if (pass.variant.has(TensorId::dsinks)) build_sink_gradient(pass);
}

// The kernel for dQ is also the one that adds up gradients of the score function's tensors with atomics.
Objection why_split(const Variant& variant, int block_d, bool orders_sums) {
  if (variant.has_chosen_keys()) return "a call with key_indices";
  if (variant.deterministic && !orders_sums) return "a deterministic backward";
  if (variant.has_tensor_gradients()) return "the gradient of a bias or of a function's tensor";
  if (block_d < variant.key_width) return "cutting the head dim into slices";
  return std::nullopt;
}

bool saves_workspace(const Problem& problem) { return problem.usable_hints().short_sequences; }

bool suits_single_tile(const Problem& problem) {
  const Variant& variant = problem.variant;
  return problem.usable_hints().has_tiny_keys() && !why_split(variant, widest_slice(variant, 256)) &&
         variant.key_width * size_of(variant.dtype) <= 512;
}

int queries_per_block(const Problem& problem, int usual) {
  return saves_workspace(problem) ? std::min(usual, 32) : usual;
}

Objection backward_objection(const Variant& variant, const Tiling& tiling, const BackwardDesign& design,
                             const Objection& of_family) {
  const tile::MatrixUnit unit = design.unit;
  if (const Objection reason = why_split(variant, tiling.block_d, design.orders_sums);
      reason && !tiling.uses(Switch::split))
    return *reason + " needs split=on";
  if (of_family) return of_family;
  const int together = unit == tile::MatrixUnit::warpgroup ? ir::warps_per_warpgroup : 1;
  const int halves = tiling.uses(Switch::paired_warps) ? 2 : 1;
  if (tiling.warps % (halves * together) != 0)
    return fmt::format("paired-warps needs a multiple of {} warps", 2 * together);
  if (tiling.block_n % (tile::square * tiling.warps / halves) != 0) {
    return fmt::format("block_n {} is no multiple of {} keys for each of {} warps", tiling.block_n, tile::square,
                       tiling.warps / halves);
  }
  if (tiling.block_m > 256) return fmt::format("block_m is {}; backward takes at most 256", tiling.block_m);
  if (!tiling.uses(Switch::split) && query_gradient_groups(variant, tiling, unit) == 0) {
    return fmt::format("{} warps can't share out the {}x{} tile of dQ", tiling.warps, tiling.block_m,
                       variant.key_width);
  }
  return std::nullopt;
}

}  // namespace attnjit::attention
