#include "schedule/generated.hpp"

#include "attention/blocks/block_search.hpp"
#include "attention/serving/serving_kernels.hpp"
#include "call/stored_name.hpp"
#include "call/validate.hpp"
#include "runtime/parameters.hpp"
#include "schedule/choose.hpp"
#include "support/text.hpp"

namespace attnjit::detail {
namespace {

// The jobs that have no schedule.
struct SmallJob {
  Job job;
  std::string_view name;
  void (*build)(ir::ProgramBuilder&, const attention::Variant&);
};

constexpr std::array small_jobs{SmallJob{Job::block_mask, "block mask", attention::build_block_mask},
                                SmallJob{Job::merge, "merge", attention::build_merge},
                                SmallJob{Job::append, "append", attention::build_append}};

Schedule schedule_of(const Choice& choice) {
  const attention::Tiling& tiling = choice.tiling;
  Schedule schedule{choice.family->kind, tiling.block_m, tiling.block_n, tiling.block_d,
                    tiling.block_h,      tiling.warps,   tiling.stages,  tiling.splits};
  for (const attention::Switch id : tiling.switches.offered())
    schedule.switches.emplace(describe(id).name, tiling.uses(id));
  return schedule;
}

std::string description_of(const attention::Variant& variant, const Choice& choice, const ir::TargetInfo& target) {
  const attention::Tiling& tiling = choice.tiling;
  std::string text =
      fmt::format("{} {} {} head_dim={}", name(variant.pass), target.name, name(variant.q_dtype), variant.head_dim);
  text += describe_features(variant);
  text += fmt::format(" {} {}x{} warps={} stages={}", name(choice.family->kind), tiling.block_m, tiling.block_n,
                      tiling.warps, tiling.stages);
  if (tiling.block_d < variant.value_width) text += fmt::format(" block_d={}", tiling.block_d);
  if (tiling.block_h != 1) text += fmt::format(" block_h={}", tiling.block_h);
  if (tiling.splits != 1) text += fmt::format(" splits={}", tiling.splits);
  for (const attention::Switch id : tiling.switches.offered()) {
    if (tiling.uses(id)) text.append(" ").append(describe(id).name);
  }
  return text;
}

// Widens the request's fp8 queries if the target has no matmul for them in the family that they would get. They are
// also widened if the keys are cut into segments, since fp8's softmax and sums need decisions that a whole warp shares.
Choice choose_and_widen(Request& request, const ir::TargetInfo& target) {
  const DType asked = request.variant.dtype;
  if (target.has_fp8(asked)) {
    Choice choice = choose(request, target);
    const bool shares_decisions = is_fp8(asked) && has_segments(request.variant, choice.tiling);
    if (target.has(choice.family->fp8_matmul) && !shares_decisions) return choice;
  }
  request.variant.dtype = natural_output(asked);
  Choice choice = choose(request, target);
  // If the architecture has this fp8 matmul, then it is the driver that lacks it, and the reasons say so.
  if (ir::describe(Target::parse(target.name)).has_fp8(asked) && !has_segments(request.variant, choice.tiling))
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

Generated::Generated(Request request, const ir::TargetInfo& target) {
  const attention::Variant& variant = request.variant;
  if (variant.has_configuration()) check_classes(variant);
  request.read_functions();
  if (!request.has_schedule()) {
    const SmallJob& job = *std::ranges::find(small_jobs, variant.job, &SmallJob::job);
    ir::ProgramBuilder builder(target, fmt::format("{} {}{}", job.name, target.name, describe_features(variant)));
    job.build(builder, variant);
    program = std::move(builder).finish();
    return;
  }

  Choice choice = choose_and_widen(request, target);
  const attention::Switches& switches = choice.tiling.switches;
  ir::ProgramBuilder builder(target, description_of(variant, choice, target));
  for (const attention::SwitchInfo& row : attention::switch_table) {
    if (row.gates_feature && !(switches.offers(row.id) && switches.is_on(row.id))) builder.forgo(row.feature);
  }
  // The hardware's tanh is too coarse for a float32 result.
  if (variant.dtype == DType::f32) builder.forgo(ir::Feature::tanh);
  choice.family->build(builder, variant, as_built(variant, choice.tiling));
  program = std::move(builder).finish();
  check_parameters(program);
  schedule = schedule_of(choice);
  reasons = std::move(choice.reasons);
  default_reason = choice.default_reason;
}

}  // namespace attnjit::detail
