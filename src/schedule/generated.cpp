#include "schedule/generated.hpp"

#include "attention/blocks/block_search.hpp"
#include "attention/serving/serving_kernels.hpp"
#include "call/public_call.hpp"
#include "runtime/parameters.hpp"
#include "schedule/choose.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace {

// In the order of `Job`.
constexpr std::array small_jobs{std::pair{"block mask", &attention::build_block_mask},
                                std::pair{"merge", &attention::build_merge},
                                std::pair{"append", &attention::build_append}};

detail::Call signature_of(const detail::Request& request) {
  if (request.job == detail::Job::block_mask) return {ForwardTensors{}, Tensor{}};
  return detail::Call::signature(request.pass, 0);
}

std::string describe(const detail::Request& request, const detail::Tiling& tiling, const ir::TargetInfo& target) {
  const attention::Variant& variant = request.variant;
  std::string text =
      fmt::format("{} {} {} head_dim={}", name(request.pass), target.name, name(variant.q_dtype), variant.head_dim);
  text += detail::describe_features(variant);
  text += fmt::format(" {} {}x{} warps={} stages={}", name(tiling.kind), tiling.block_m, tiling.block_n, tiling.warps,
                      tiling.stages);
  if (tiling.block_d < variant.value_width) text += fmt::format(" block_d={}", tiling.block_d);
  if (tiling.block_h > 1) text += fmt::format(" block_h={}", tiling.block_h);
  if (tiling.splits != 1) text += fmt::format(" splits={}", tiling.splits);
  for (const auto& [option, on] : tiling.switches) text += on ? " " + option : "";
  return text;
}

// Widens the request's fp8 queries if the target has no matmul for them on the schedule that they would get.
detail::Choice choose_and_widen(detail::Request& request, const ir::TargetInfo& target) {
  DType& dtype = request.variant.dtype;
  if (target.has_fp8(dtype)) {
    detail::Choice choice = detail::choose(request, target);
    if (choice.tiling.kind == ScheduleKind::specialised || target.has(ir::Feature::warp_fp8)) return choice;
  }
  dtype = detail::natural_output(dtype);
  return detail::choose(request, target);
}

// Blames the driver, and not the GPU, for what the target lacks of its architecture's features.
detail::Choice choose_within(detail::Request& request, const ir::TargetInfo& target) {
  const ir::TargetInfo& whole = ir::describe(Target::parse(target.name));
  const bool refuses_maps = whole.has(ir::Feature::tma) && !target.has(ir::Feature::tma);
  if (refuses_maps && request.schedule.kind == ScheduleKind::specialised)
    refuse("the specialised schedule is impossible: the driver refuses its tensor maps. Try --schedule cooperative.");
  const DType asked = request.variant.dtype;
  detail::Choice choice = choose_and_widen(request, target);
  if (refuses_maps) choice.reasons.front() = "cooperative: the driver refuses the specialised schedule's tensor maps";
  if (whole.has_fp8(asked) && request.variant.dtype != asked)
    choice.reasons.emplace_back("with a driver for CUDA 12.4, the target has a matmul for these queries");
  return choice;
}

void check_parameters(const ir::Program& program) {
  for (const ir::Kernel& kernel : program.kernels) {
    if (const std::size_t bytes = runtime::parameter_bytes(kernel); bytes > runtime::max_parameter_bytes) {
      refuse("the arguments of {} take {} bytes, and a kernel's can take {}; give the functions fewer tensors",
             kernel.name, bytes, runtime::max_parameter_bytes);
    }
  }
}

}  // namespace

detail::Generated::Generated(detail::Request request, const ir::TargetInfo& target) {
  if (request.job <= detail::Job::block_mask) detail::check_classes(signature_of(request), request.variant);
  request.read_functions();
  if (request.job != detail::Job::attention) {
    const auto [job, build] = small_jobs.at(static_cast<int>(request.job) - 1);
    ir::ProgramBuilder builder(target,
                               fmt::format("{} {}{}", job, target.name, detail::describe_features(request.variant)));
    build(builder, request.variant);
    program = std::move(builder).finish();
    return;
  }
  detail::Choice choice = choose_within(request, target);
  const detail::Tiling& tiling = choice.tiling;
  ir::ProgramBuilder builder(target, describe(request, tiling, target));
  for (const auto& [option, feature] : detail::feature_switches) {
    if (!tiling.uses(option)) builder.forgo(feature);
  }
  if (request.variant.dtype == DType::f32) builder.forgo(ir::Feature::tanh);
  choice.family->build(builder, request.variant, tiling);
  program = std::move(builder).finish();
  check_parameters(program);
  schedule = {tiling.kind,  tiling.block_m, tiling.block_n, tiling.block_d, tiling.block_h,
              tiling.warps, tiling.stages,  tiling.splits,  tiling.switches};
  reasons = std::move(choice.reasons);
}

}  // namespace attnjit
