#include <algorithm>
#include <cmath>

#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensors;
using tools::Shape;

void check_fused_and_split(const Backend& backend, Config config, const HostTensors& inputs) {
  for (const bool split : {false, true}) {
    CAPTURE(split);
    config.schedule.switches["split"] = split;
    check_attention(backend, config, inputs);
  }
}

void check_fused_and_split(const Backend& backend, const Config& config, const Shape& shape) {
  check_fused_and_split(backend, config, random_inputs(config, shape, Pass::backward));
}

// The rows from `first` on, of a tensor with one sequence.
tools::HostTensor rows(const tools::HostTensor& tensor, std::int64_t first, std::int64_t count) {
  tools::HostTensor part(tensor.dtype, {1, count, tensor.shape[2], tensor.shape[3]});
  std::copy_n(tensor.bytes.begin() + std::ssize(part.bytes) / count * first, part.bytes.size(), part.bytes.begin());
  return part;
}

}  // namespace

BACKEND_TEST(head_dims, "Backward is right at every head dim, in both types", "[backward]") {
  for (const int head_dim : {32, 64, 96, 128, 192, 256}) {
    check_fused_and_split(backend, {.dtype = DType::bf16, .head_dim = head_dim}, Shape{2, 2, 1, 150, 140});
    check_fused_and_split(backend, {.dtype = DType::f16, .head_dim = head_dim, .mask = {.causal = true}},
                          Shape{1, 2, 2, 270, 333});
  }
}

BACKEND_TEST(lengths, "Backward is right at the edges of tiles, for each mask", "[backward]") {
  for (const Mask mask : {Mask{}, Mask{true}, Mask{true, Align::top_left}}) {
    for (const int queries : {0, 1, 128, 257}) {
      for (const int keys : {0, 1, 129, 300})
        check_fused_and_split(backend, {.head_dim = 32, .mask = mask}, Shape{1, 2, 1, queries, keys});
    }
  }
  check_fused_and_split(backend, {.head_dim = 32}, Shape{0, 2, 1, 5, 5});
  check_fused_and_split(backend, {.head_dim = 32}, Shape{2, 0, 1, 5, 5});
}

BACKEND_TEST(groups, "A group of heads is summed right in one block, in equal parts and in unequal ones",
             "[backward]") {
  const int multiprocessors = backend.device.info().multiprocessors;
  for (const int batch : {1, multiprocessors, 3 * multiprocessors}) {
    for (const int head_dim : {64, 192})
      check_fused_and_split(backend, {.head_dim = head_dim}, Shape{batch, 7, 1, 20, 30});
  }
}

BACKEND_TEST(scales, "Backward takes any finite scale, and a gradient of lse", "[backward]") {
  for (const float scale : {0.0F, -0.3F, 0.1F}) {
    const Config config{.head_dim = 64, .mask = {.causal = true}, .scale = scale};
    HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 200, 150}, Pass::backward);
    inputs["dlse"] = tools::HostTensor::random(DType::f32, {1, 2, 200}, 9);
    check_fused_and_split(backend, config, inputs);
  }
}

BACKEND_TEST(shards, "Shards of the keys, given the merged o and lse, add up to the whole gradient", "[backward]") {
  const Config config{.dtype = DType::f16, .head_dim = 64};
  const HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 90, 300}, Pass::backward);
  HostTensors whole = results(backend, config, inputs);
  std::vector<float> dq(whole["dq"].size());
  for (const int first : {0, 150}) {
    HostTensors shard = inputs;
    shard.insert({{"o", whole["o"]}, {"lse", whole["lse"]}});
    for (const char* name : {"k", "v"}) shard[name] = rows(inputs.at(name), first, 150);
    HostTensors part = results(backend, config, shard);
    for (const char* name : {"dk", "dv"}) {
      const bool same = part[name].bytes == rows(whole[name], first, 150).bytes;
      CHECK(same);
    }
    for (std::int64_t n = 0; n < std::ssize(dq); ++n) dq[n] += part["dq"].get(n);
  }
  float worst = 0;
  for (std::int64_t n = 0; n < std::ssize(dq); ++n) worst = std::max(worst, std::abs(dq[n] - whole["dq"].get(n)));
  CHECK(worst < 1e-3F);
}

BACKEND_TEST(repeats, "A deterministic backward gives the same bits every time, with and without GQA", "[backward]") {
  const bool simulated = backend.device.info().simulated;
  for (const int head_dim : {32, 64, 96, 128, 192, 256}) {
    for (const int kv_heads : {4, 1}) {
      const Config config{.head_dim = head_dim, .mask = {.causal = kv_heads == 1}, .deterministic = true};
      const int length = simulated ? 150 : 2500;
      const tools::Workload workload(
          backend.device, backend.configure(config),
          random_inputs(config, Shape{simulated ? 1 : 2, 4, kv_heads, length, length}, Pass::backward));
      workload.launch();
      const HostTensors first = workload.outputs();
      int different = 0;
      for (int run = 1; run < (simulated ? 2 : 20); ++run) {
        workload.launch();
        for (const auto& [name, tensor] : workload.outputs()) different += tensor.bytes == first.at(name).bytes ? 0 : 1;
      }
      CAPTURE(head_dim, kv_heads);
      CHECK(different == 0);
    }
  }
}

BACKEND_TEST(huge_scores, "Gradients stay finite for scores that lse can't resolve", "[backward]") {
  for (const float key : {49152.0F, -49152.0F}) {
    const Config config{.head_dim = 64};
    HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 30, 30}, Pass::backward);
    rewrite(inputs["q"], [](float, std::int64_t row) { return std::ldexp(1.37F, static_cast<int>(row) - 10); });
    rewrite(inputs["k"], [&](float, std::int64_t) { return key; });
    for (const auto& [name, tensor] : results(backend, config, inputs)) {
      INFO(name);
      CHECK(non_finite(tensor) == 0);
    }
  }
}

BACKEND_TEST(schedules, "Backward is right with every schedule that it accepts", "[backward]") {
  check_random_schedules(backend, Pass::backward, backend.device.info().simulated ? 10 : 24);
}

TEST_CASE("The workspace grows with the length, not with its square", "[backward]") {
  for (const bool split : {false, true}) {
    const BackwardPlan plan = BackwardPlan::compile(Device::open("sim:sm_90a"),
                                                    {.head_dim = 128, .schedule = {.switches = {{"split", split}}}});
    alignas(16) std::array<std::byte, 16> nowhere{};
    for (const std::int64_t length : {1 << 12, 1 << 17, 1 << 24}) {
      const auto wide = Tensor::contiguous(nowhere.data(), DType::bf16, {1, length, 8, 128});
      const auto lse = Tensor::contiguous(nowhere.data(), DType::f32, {1, 8, length});
      const std::size_t bytes_per_row = split ? 16 : 16 + 4 * 128;
      const std::size_t bytes = plan.workspace_size({wide, wide, wide, wide, lse, wide, {}, wide, wide, wide});
      CHECK(bytes / (8 * length) == bytes_per_row);
    }
  }
}

TEST_CASE("A plan refuses a workspace that is missing, short or misaligned", "[backward]") {
  const Device device = Device::open("sim:sm_80");
  const Config config{.head_dim = 32};
  const tools::Workload workload(device, config, random_inputs(config, Shape{1, 1, 1, 10, 10}, Pass::backward));
  const BackwardPlan plan = BackwardPlan::compile(device, config);
  const std::size_t needed = plan.workspace_size(workload.backward_tensors());
  const Buffer memory = device.allocate(needed + 4);
  for (const Workspace workspace :
       {Workspace{}, {memory.data(), needed - 1}, {static_cast<char*>(memory.data()) + 4, needed}}) {
    CHECK_THAT(message_of<UsageError>([&] { plan.run(workload.backward_tensors(), {.workspace = workspace}); }),
               says("this call needs " + std::to_string(needed) + " bytes"));
  }
}

TEST_CASE("dQ can be added up in bf16 where the target has such atomics", "[backward]") {
  const Backend backend{Device::open(GENERATE("sim:gfx942", "sim:gfx950")), ScheduleKind::cooperative};
  Config config{.head_dim = 64, .mask = {.causal = true}, .schedule = {.switches = {{"bf16-atomics", true}}}};
  check_attention(backend, config, Shape{1, 4, 2, 300, 600}, Pass::backward);
  const auto refusal = [&](const char* target) {
    return message_of<UsageError>([&] { generate(config, Pass::backward, Target::parse(target)); });
  };
  CHECK_THAT(refusal("gfx90a"), says("no switch 'bf16-atomics'"));
  config.dtype = DType::f16;
  CHECK_THAT(refusal("gfx942"), says("needs bf16 tensors"));
}

TEST_CASE("Every tile is computed, however the heads divide among chiplets", "[backward]") {
  const Backend backend{Device::open("sim:gfx942", {.multiprocessors = 24}), ScheduleKind::cooperative};
  for (const Shape shape :
       {Shape{2, 8, 4, 300, 140}, Shape{3, 4, 2, 300, 140}, Shape{5, 8, 8, 40, 140}, Shape{1, 3, 3, 300, 140}}) {
    check_attention(backend, {.head_dim = 32, .mask = {.causal = true}}, shape, Pass::backward);
  }
}

}  // namespace attnjit::test
