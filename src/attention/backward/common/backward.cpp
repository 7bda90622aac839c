#include "attention/backward/common/backward.hpp"

#include "attention/backward/common/backward_kernels.hpp"
#include "attention/backward/common/key_state.hpp"
#include "attention/backward/common/sink_gradient.hpp"
#include "attention/backward/common/tensor_gradients.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {

int query_gradient_groups(const Variant& variant, const Tiling& tiling) {
  return best_column_groups(matrix_unit(tiling), tiling.warps, {tiling.block_m, variant.key_width});
}

Budget backward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  const bool specialised = tiling.kind == ScheduleKind::specialised;
  int bytes = KeyBuffers::Plan(variant, tiling, target).bytes;
  if (tiling.uses(switches::split) && bytes <= target.shared_bytes)
    bytes = std::max(bytes, query_kernel_bytes(variant, tiling, target));
  return {.shared_bytes = bytes,
          .registers = KeyState::registers(variant, tiling, target),
          .register_limit = specialised ? tile::registers_per_consumer(target, tiling.warps)
                                        : tile::registers_per_thread(target, tiling.warps)};
}

void build_backward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  const BackwardPass pass(program, variant, tiling);
  if (!tiling.uses(switches::fused_prepare)) build_prepare(pass);
  build_clear_tensor_sums(pass);
  if (tiling.uses(switches::split)) build_queries(pass);
  tiling.kind == ScheduleKind::specialised ? build_specialised_keys(pass) : build_cooperative_keys(pass);
  if (!tiling.uses(switches::split)) build_convert_queries(pass);
  if (!pass.parts.is(1)) build_sum_parts(pass);
  build_convert_tensor_sums(pass);
  if (variant.has("dsinks")) build_sink_gradient(pass);
}

}  // namespace attnjit::attention
