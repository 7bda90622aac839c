// The reference judges every kernel, so it is held to results that can be worked out by hand.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

tools::HostTensor tensor(const Dims& shape, std::initializer_list<float> values) {
  tools::HostTensor result(DType::f32, shape);
  std::int64_t index = 0;
  for (const float value : values) result.set(index++, value);
  return result;
}

// Random inputs, and the outputs that the simulator gives for them.
tools::HostTensors whole_call(const Config& config, const tools::Shape& shape, Pass pass) {
  tools::HostTensors tensors = random_inputs(config, shape, pass);
  tensors.merge(results({Device::open("sim:sm_89"), ScheduleKind::cooperative}, config, tensors));
  return tensors;
}

// The results are those of o, lse, dq, dk and dv, in that order.
std::vector<tools::Deviation> judge(const Config& config, const tools::HostTensors& tensors) {
  const tools::HostCall call = host_call(config, tensors, tools::TensorLayout::bshd);
  std::vector<tools::Deviation> all = tools::compare_forward(config, call);
  if (call.dq.given()) std::ranges::copy(tools::compare_backward(config, call), std::back_inserter(all));
  return all;
}

}  // namespace

TEST_CASE("The reference accepts a worked example, and no other result", "[tools]") {
  // Three queries at positions -1, 0 and 1. The two keys have weights 1 and 3.
  const Config config{.dtype = DType::f16, .head_dim = 1, .mask = {.causal = true}, .scale = std::log(3.0F)};
  const auto q = tensor({1, 3, 1, 1}, {1, 1, 1});
  const auto k = tensor({1, 2, 1, 1}, {0, 1});
  const auto v = tensor({1, 2, 1, 1}, {4, 8});
  const auto errors = [&](std::initializer_list<float> o, std::initializer_list<float> lse) {
    return tools::compare_forward(
        config, {q.view(), k.view(), v.view(), tensor(q.shape, o).view(), tensor({1, 1, 3}, lse).view()});
  };
  const float log4 = std::log(4.0F);
  for (const tools::Deviation& deviation : errors({0, 4, 7}, {-INFINITY, 0, log4})) CHECK(deviation.error < 1e-6);
  CHECK_FALSE(errors({0, 4, 7.1F}, {-INFINITY, 0, log4})[0].acceptable());
  CHECK_FALSE(errors({NAN, 4, 7}, {-INFINITY, 0, log4})[0].acceptable());
  CHECK_FALSE(errors({0, 4, 7}, {-1e30F, 0, log4})[1].acceptable());
  CHECK_FALSE(errors({0, 4, 7}, {-INFINITY, 0.01F, log4})[1].acceptable());
}

TEST_CASE("The reference accepts worked gradients, and no others", "[tools]") {
  // Weights 1/4 and 3/4, so o = 7. With do = 2 and dlse = 4, delta = 10 and dS = (-1/2, 9/2).
  const float scale = std::log(3.0F);
  const Config config{.dtype = DType::f16, .head_dim = 1, .scale = scale};
  const auto one = [](float value) { return tensor({1, 1, 1, 1}, {value}); };
  const auto two = [](float first, float second) { return tensor({1, 2, 1, 1}, {first, second}); };
  const auto errors = [&](float slip) {
    return tools::compare_backward(
        config,
        {one(1).view(), two(0, 1).view(), two(4, 8).view(), one(7).view(), tensor({1, 1, 1}, {std::log(4.0F)}).view(),
         one(2).view(), tensor({1, 1, 1}, {4}).view(), one(4.5F * scale + slip).view(),
         two(-0.5F * scale + slip, 4.5F * scale).view(), two(0.5F + slip, 1.5F).view()});
  };
  for (const tools::Deviation& deviation : errors(0)) CHECK(deviation.error < 1e-6);
  for (const tools::Deviation& deviation : errors(0.01F)) CHECK_FALSE(deviation.acceptable());
}

TEST_CASE("A tile of zeros fails in every type and every output, even among the smallest rows", "[tools]") {
  const DType dtype = GENERATE(DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e4m3fnuz);
  const Config config{.dtype = dtype, .head_dim = 32, .mask = {.causal = true}};
  const tools::HostTensors right =
      whole_call(config, tools::Shape{1, 4, 4, 1024, 1024}, is_fp8(dtype) ? Pass::forward : Pass::backward);
  check_results(judge(config, right));

  const auto without_last_tile = [&](std::initializer_list<const char*> outputs) {
    tools::HostTensors wrong = right;
    for (const char* output : outputs) {
      for (int row = 1024 - 64; row < 1024; ++row) {
        for (int column = 0; column < 32; ++column) wrong.at(output).set((row * 4L + 3) * 32 + column, 0);
      }
    }
    return wrong;
  };
  const auto call = [&](const tools::HostTensors& tensors) {
    return host_call(config, tensors, tools::TensorLayout::bshd);
  };
  std::vector<tools::Deviation> deviations;
  if (!is_fp8(dtype)) deviations = tools::compare_backward(config, call(without_last_tile({"dq", "dk", "dv"})));
  deviations.push_back(tools::compare_forward(config, call(without_last_tile({"o"})))[0]);
  for (const tools::Deviation& deviation : deviations) {
    CAPTURE(name(dtype), deviation.name);
    CHECK(deviation.error > 5 * deviation.tolerance);
  }
}

TEST_CASE("An lse that is off by as little as o may be fails", "[tools]") {
  for (const auto& [dtype, slip] : {std::pair{DType::f16, 3e-4F}, {DType::bf16, 3e-4F}, {DType::e4m3, 2e-2F}}) {
    const Config config{.dtype = dtype, .head_dim = 32};
    tools::HostTensors tensors = whole_call(config, tools::Shape{1, 1, 1, 40, 40}, Pass::forward);
    check_results(judge(config, tensors));
    tensors["lse"].set(7, tensors["lse"].get(7) + slip);
    CHECK_FALSE(judge(config, tensors).at(1).acceptable());
  }
}

TEST_CASE("A row whose terms cancel may hold their rounding, and no more", "[tools]") {
  // The first query sees one key, so its gradient is zero.
  const Config config{.head_dim = 32, .mask = {.causal = true}};
  tools::HostTensors tensors = whole_call(config, tools::Shape{1, 1, 1, 40, 40}, Pass::backward);
  tensors["dq"].set(0, 1e-6F);
  check_results(judge(config, tensors));
  tensors["dq"].set(0, 1e-3F);
  CHECK_FALSE(judge(config, tensors).at(2).acceptable());
  // Among many rows of one element, some are near zero by chance.
  for (const DType dtype : {DType::f16, DType::bf16}) {
    check_attention(backends(false)[0], {.dtype = dtype, .head_dim = 1}, tools::Shape{1, 8, 8, 300, 30},
                    Pass::backward);
  }
}

TEST_CASE("Gradients that come from a wrong lse_residual fail", "[tools]") {
  const Backend backend = backends(false)[0];
  const Config config{.head_dim = 32};
  tools::HostTensors tensors = random_inputs(config, tools::Shape{1, 1, 1, 40, 40}, Pass::backward);
  tensors["bias"] = tensor_of(DType::f32, {std::numeric_limits<float>::lowest()});
  const tools::HostTensors outputs = results(backend, config, tensors);
  for (const char* name : {"o", "lse", "lse_residual"}) tensors[name] = outputs.at(name);
  check_attention(backend, config, tensors);
  tensors["lse_residual"].set(7, 0);
  const tools::Workload workload(backend.device, config, tensors);
  workload.launch();
  CHECK_FALSE(workload.check().at(0).acceptable());
}

TEST_CASE("An output that a sample can't check is not accepted", "[tools]") {
  const Config config{.head_dim = 32};
  tools::HostTensors inputs = random_inputs(config, tools::Shape{1, 2, 2, 100, 100}, Pass::backward);
  inputs["bias"] = tools::HostTensor::random(DType::f32, {100}, 1);
  inputs["sinks"] = tensor_of(DType::f32, {1, 2});
  const tools::Workload workload(Device::open("sim:sm_80"), config, inputs);
  workload.launch();
  for (const tools::Deviation& deviation : workload.check(1e5)) {
    INFO(deviation.name);
    CHECK(deviation.acceptable() == (deviation.name != "dbias"));
  }
}

TEST_CASE("An element that was never written fails, though its row is not in the sample", "[tools]") {
  const Config config{.head_dim = 32};
  const tools::Workload workload(Device::open("sim:sm_80"), config,
                                 random_inputs(config, tools::Shape{1, 1, 1, 1000, 10}));
  workload.launch();
  REQUIRE(workload.check(1)[0].rows_checked == 2);
  CHECK(workload.check(1)[0].acceptable());
  static_cast<std::uint16_t*>(workload.forward_tensors().o.data)[500L * 32] = 0xffff;
  CHECK_FALSE(workload.check(1)[0].acceptable());
}

TEST_CASE("Philox gives its authors' known answers", "[tools]") {
  using Words = std::array<std::uint32_t, 4>;
  CHECK(tools::philox({0, 0, 0, 0}, 0, 10) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(tools::philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822, 10) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("A large problem is checked on a sample that includes the last row", "[tools]") {
  const Config config{.head_dim = 32};
  tools::HostTensors inputs = random_inputs(config, tools::Shape{4, 2, 2, 1000, 10});
  rewrite(inputs["v"], [](float, std::int64_t) { return 1.0F; });
  tools::HostTensor o = inputs["q"];
  rewrite(o, [](float, std::int64_t) { return 1.0F; });
  const auto verdict = [&] {
    return tools::compare_forward(config, {inputs["q"].view(), inputs["k"].view(), inputs["v"].view(), o.view()},
                                  1e5)[0];
  };
  CHECK((verdict().acceptable() && verdict().rows == 8000 && verdict().rows_checked < 1000));
  o.set(o.size() - 1, 2);
  CHECK_FALSE(verdict().acceptable());
}

}  // namespace attnjit::test
