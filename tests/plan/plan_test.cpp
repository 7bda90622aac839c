#include <algorithm>
#include <limits>
#include <set>
#include <thread>

#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

std::string refusal(const Config& config, const char* target = "sm_90a", const ProblemClass& problem = {}) {
  return message_of<UsageError>([&] { generate(config, Pass::forward, Target::parse(target), problem); });
}

Schedule chosen(const Config& config, const char* target = "sm_90a", const ProblemClass& problem = {}) {
  return generate(config, Pass::forward, Target::parse(target), problem).schedule();
}

}  // namespace

TEST_CASE("A configuration that can't be built says why, and what would work", "[plan]") {
  CHECK_THAT(refusal({.head_dim = 513}), says("head_dim is 513; it must be from 1 to 512"));
  CHECK_THAT(refusal({.head_dim = 64, .head_dim_v = 0}), says("head_dim_v is 0"));
  CHECK_THAT(refusal({.dtype = DType::i32, .head_dim = 64}), says("f16, bf16 or f32"));
  CHECK_THAT(refusal({.head_dim = 64, .mask = {.window = {-2, 0}}}), says("-1 for no bound"));
  CHECK_THAT(refusal({.head_dim = 64, .mask = {.chunk = -1}}), says("chunk is -1"));
  CHECK_THAT(refusal({.head_dim = 64, .softcap = -1}), says("softcap is -1"));
  CHECK_THAT(refusal({.head_dim = 64, .dropout = 1}), says("under 1"));
  CHECK_THAT(refusal({.head_dim = 64, .scale = 1}, "sm_80", {.tensors = {{"scale", {}}}}), says("give one"));
  CHECK_THAT(refusal({.head_dim = 64}, "sm_80", {.tensors = {{"seed", {}}}}), says("dropout is 0"));
  CHECK_THAT(refusal({.head_dim = 64}, "sm_80", {.tensors = {{"slopes", {}}}}),
             says("a tensor that this pass doesn't take"));
  CHECK_THAT(refusal({.head_dim = 128, .schedule = {.block_d = 96}}), says("block_d is 96"));
  CHECK_THAT(refusal({.head_dim = 64, .scale = std::numeric_limits<float>::infinity()}), says("finite"));
  CHECK_THAT(refusal({.head_dim = 256, .schedule = {.block_m = 128, .block_n = 256, .stages = 2}}),
             says("needs 577 KiB of shared memory; sm_90a has 227 KiB. Try --block-n 80."));
  CHECK_THAT(refusal({.head_dim = 64, .schedule = {.block_n = 50}}), says("16 to 256 in steps of 16"));
  CHECK_THAT(refusal({.head_dim = 64, .schedule = {.warps = 0}}), says("warps is 0"));
  CHECK_THAT(refusal({.head_dim = 64, .schedule = {.block_m = 64, .warps = 8}}), says("Try --block-m 128"));
  CHECK_THAT(refusal({.head_dim = 128, .schedule = {.block_m = 256, .warps = 4}}, "sm_80"), says("registers a thread"));
  CHECK_THAT(refusal({.head_dim = 64, .schedule = {.switches = {{"ping-pong", true}}}}, "sm_80"),
             says("it has query-in-registers"));
  const Config specialised{.head_dim = 64, .schedule = {.kind = ScheduleKind::specialised}};
  CHECK_THAT(refusal(specialised, "sm_100"), says("sm_100 has no wgmma") && says("--schedule cooperative"));
  CHECK_THAT(refusal(specialised, "sm_90a", {.strides = Strides::any}), says("multiples of 16 bytes"));
}

TEST_CASE("What is left open adapts to what is set", "[plan]") {
  CHECK(chosen({.head_dim = 128}).kind == ScheduleKind::specialised);
  CHECK(chosen({.head_dim = 128}, "sm_90a", {.strides = Strides::any}).kind == ScheduleKind::cooperative);
  CHECK(chosen({.head_dim = 128, .schedule = {.block_m = 64}}).warps == 4);
  const Schedule deep =
      chosen({.head_dim = 256, .schedule = {.stages = 2, .switches = {{"query-in-registers", false}}}}, "sm_86");
  CHECK(deep.stages == 2);
  CHECK(deep.block_n == 32);
}

TEST_CASE("A plan refuses tensors that don't suit it, and writes nothing", "[plan]") {
  const Device device = Device::open("sim:sm_90a");
  const Config config{.head_dim = 64};
  const tools::Workload workload(device, config, random_inputs(config, tools::Shape{2, 4, 2, 10, 20}));
  const ForwardPlan plan = ForwardPlan::compile(device, config);
  const auto with = [&](const std::function<void(ForwardTensors&)>& change) {
    ForwardTensors tensors = workload.forward_tensors();
    change(tensors);
    return message_of<UsageError>([&] { plan.run(tensors); });
  };
  CHECK_THAT(with([](auto& call) { call.v.shape[1] = 19; }),
             says("v has shape [2, 19, 2, 64]") && says("must be [2, 20, 2, 64]"));
  CHECK_THAT(with([](auto& call) { call.k.shape[2] = 3; }), says("must divide"));
  CHECK_THAT(with([](auto& call) { call.k.dtype = DType::f16; }), says("k is f16; it must be bf16"));
  CHECK_THAT(with([](auto& call) { call.lse = call.lse.transposed(1, 2); }), says("must be [2, 4, 10]"));
  CHECK_THAT(with([](auto& call) { call.o = {}; }), says("o is missing"));
  CHECK_THAT(with([](auto& call) { call.q.data = nullptr; }), says("null"));
  CHECK_THAT(with([](auto& call) { call.q.shape[1] = -1; }), says("from 0 to 2^28"));
  CHECK_THAT(with([](auto& call) { call.q.shape[0] = call.q.shape[1] = 1 << 20; }), says("split the batch"));
  CHECK_THAT(with([](auto& call) { call.o.strides[2] = 0; }), says("must not overlap"));
  CHECK_THAT(with([](auto& call) { call.k.strides[1] = 127; }), says("classify"));
  CHECK_THAT(with([](auto& call) { call.k.strides[1] = std::numeric_limits<std::int64_t>::min(); }),
             says("beyond any memory"));
  CHECK(std::ranges::all_of(workload.outputs().at("o").bytes, [](std::byte byte) { return byte == std::byte{0xff}; }));
}

TEST_CASE("Lengths from 1 to 512 take two kernels, one of them for decode", "[plan]") {
  const Device device = Device::open("sim:sm_90a");
  std::set<const Schedule*> kernels;
  for (std::int64_t length = 1; length <= 512; ++length) {
    const Tensor tensor = Tensor::contiguous(nullptr, DType::bf16, {1, length, 2, 32});
    kernels.insert(
        &ForwardPlan::compile(device, {.head_dim = 32}, classify(ForwardTensors{tensor, tensor, tensor, tensor}))
             .schedule());
  }
  CHECK(kernels.size() == 2);
}

TEST_CASE("Lengths, head counts and the scale share one kernel, which needs no workspace", "[plan]") {
  const Device device = Device::open("sim:sm_90a");
  const ForwardPlan first = ForwardPlan::compile(device, {.head_dim = 32}, {.length = Length::short_rows});
  for (const int length : {17, 77, 512}) {
    const Config config{.head_dim = 32, .scale = 1.0F / static_cast<float>(length)};
    const tools::Workload workload(Device::open("sim:H100"), config,
                                   random_inputs(config, tools::Shape{1, length % 5, 1, length, length}));
    const ForwardPlan plan =
        ForwardPlan::compile(Device::open("sim:H100"), config, classify(workload.forward_tensors()));
    CHECK(&plan.schedule() == &first.schedule());
    CHECK(plan.workspace_size(workload.forward_tensors()) == 0);
  }
}

BACKEND_TEST(threads, "New threads can share a plan", "[plan]") {
  const Config config = backend.configure({.head_dim = 64});
  const ForwardPlan plan = ForwardPlan::compile(backend.device, config);
  std::vector<tools::Workload> workloads;
  for (int keys = 50; keys < 400; keys += 100) {
    workloads.emplace_back(backend.device, config, random_inputs(config, tools::Shape{1, 1, 1, 60, keys}));
  }
  {
    std::vector<std::jthread> running;
    running.reserve(workloads.size());
    for (const tools::Workload& workload : workloads)
      running.emplace_back([&] { plan.run(workload.forward_tensors()); });
  }
  for (const tools::Workload& workload : workloads) check_results(workload.check());
}

TEST_CASE("A device's name or options that make no sense are refused", "[plan]") {
  const auto opening = [](const char* name, const DeviceOptions& options = {}) {
    return message_of<UsageError>([&] { Device::open(name, options); });
  };
  CHECK_THAT(opening("tpu:0"), says("use cuda:N, hip:N or sim:TARGET"));
  CHECK_THAT(opening("cuda:first"), says("not the number of a GPU"));
  CHECK_THAT(opening("cuda:0", {.multiprocessors = 2}), says("only be set for the simulator"));
  CHECK_THAT(opening("sim:sm_80", {.multiprocessors = 0}), says("1 to 256"));
  CHECK_THAT(opening("sim:sm_80", {.target = Target::parse("sm_86")}), says("use sim:sm_86"));
}

}  // namespace attnjit::test
