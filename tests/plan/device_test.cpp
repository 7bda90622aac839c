// Devices that offer less than their architecture: for an old driver's sake, or for other work's.
#include "call/classify.hpp"
#include "call/public_call.hpp"
#include "emitters/ptx/emit.hpp"
#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "run/device_state.hpp"

namespace attnjit::test {
namespace {

using tools::Shape;

// Runs on the simulator what would be generated for this target, and returns it.
detail::Generated check_for(const ir::TargetInfo& target, const Config& config, const Shape& shape, Pass pass) {
  const Device device = Device::open("sim", {.target = Target::parse(target.name)});
  const tools::Workload workload(device, config, random_inputs(config, shape, pass));
  const detail::Call call =
      pass == Pass::forward ? detail::Call(workload.forward_tensors()) : detail::Call(workload.backward_tensors());
  const detail::Request request(config, pass, detail::classify(call));
  detail::Generated generated(request, target);
  detail::Executable(*detail::DeviceState::of(device).device, request.variant, generated.program, {},
                     generated.schedule, call)
      .run_allocating(call, config, {});
  check_results(workload.check());
  return generated;
}

}  // namespace

TEST_CASE("Code for an old compiler is right, and no newer than that compiler", "[plan]") {
  for (const char* architecture : {"sm_89", "sm_90a"}) {
    for (const int cuda : {120, 122}) {
      CAPTURE(architecture, cuda);
      ir::TargetInfo target = ir::describe(Target::parse(architecture));
      ptx::forgo_after(cuda, target);
      const auto check = [&](const Config& config, int queries, Pass pass = Pass::forward) {
        const detail::Generated generated = check_for(target, config, Shape{1, 4, 2, queries, 150}, pass);
        CHECK(ptx::version_for(generated.program).cuda <= cuda);
        return generated.schedule.kind;
      };
      const bool has_wgmma = target.has(ir::Feature::wgmma);
      CHECK((check({.dtype = DType::e4m3, .head_dim = 128}, 70) == ScheduleKind::specialised) == has_wgmma);
      check({.dtype = DType::e4m3, .head_dim = 128}, 1);
      check({.kv_dtype = DType::e4m3, .head_dim = 64}, 1);
      check({.head_dim = 128}, 70, Pass::backward);
      check({.head_dim = 64, .schedule = {.switches = {{"split", false}}}}, 70, Pass::backward);
    }
  }
}

TEST_CASE("Hopper without tensor maps gets right results from the cooperative schedule", "[plan]") {
  ir::TargetInfo target = ir::describe(Target::parse("sm_90a"));
  target.forgo(ir::Feature::tma);
  for (const Pass pass : {Pass::forward, Pass::backward})
    CHECK(check_for(target, {.head_dim = 128}, Shape{1, 2, 1, 70, 150}, pass).schedule.kind ==
          ScheduleKind::cooperative);
}

BACKEND_TEST(margin, "A margin takes multiprocessors away, and leaves the results right", "[plan]") {
  const DeviceInfo& whole = backend.device.info();
  const Device device = Device::open(whole.name, {.multiprocessor_margin = 3});
  CHECK(device.info().multiprocessors == whole.multiprocessors - 3);
  check_attention({device, backend.kind}, {.head_dim = 32, .mask = {.causal = true}}, Shape{2, 2, 1, 200, 200},
                  Pass::backward);
  for (const int margin : {-1, whole.multiprocessors}) {
    CHECK_THAT(message_of<UsageError>([&] { Device::open(whole.name, {.multiprocessor_margin = margin}); }),
               says("must be from 0 to " + std::to_string(whole.multiprocessors - 1)));
  }
}

TEST_CASE("Only calls that were taken count as requested", "[plan]") {
  const Device device = Device::open("sim:sm_80");
  const Config config{.head_dim = 32};
  const tools::Workload workload(device, config, random_inputs(config, Shape{1, 1, 1, 20, 20}));
  const Config other{.head_dim = 32, .mask_function = "kv != 12345"};
  const std::size_t before = plans_requested().size();
  ForwardPlan::check(device, other, workload.forward_tensors());
  ForwardTensors wrong = workload.forward_tensors();
  wrong.v.shape[1] = 19;
  CHECK_THAT(message_of<UsageError>([&] { ForwardPlan::check(device, other, wrong); }), says("v has shape"));
  CHECK_THAT(message_of<UsageError>([&] { forward(device, other, wrong); }), says("v has shape"));
  CHECK(plans_requested().size() == before);
  forward(device, other, workload.forward_tensors());
  CHECK(plans_requested().size() == before + 1);
}

}  // namespace attnjit::test
