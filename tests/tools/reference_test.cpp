// The reference judges every kernel, so it is held to results that can be worked out by hand.
#include <array>
#include <cmath>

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
  const auto judge = [&](float slip) {
    return tools::compare_backward(
        config,
        {one(1).view(), two(0, 1).view(), two(4, 8).view(), one(7).view(), tensor({1, 1, 1}, {std::log(4.0F)}).view(),
         one(2).view(), tensor({1, 1, 1}, {4}).view(), one(4.5F * scale + slip).view(),
         two(-0.5F * scale + slip, 4.5F * scale).view(), two(0.5F + slip, 1.5F).view()});
  };
  for (const tools::Deviation& deviation : judge(0)) CHECK(deviation.error < 1e-6);
  for (const tools::Deviation& deviation : judge(0.01F)) CHECK_FALSE(deviation.acceptable());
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
  const auto judge = [&] {
    return tools::compare_forward(config, {inputs["q"].view(), inputs["k"].view(), inputs["v"].view(), o.view()},
                                  1e5)[0];
  };
  CHECK((judge().acceptable() && judge().rows == 8000 && judge().rows_checked < 1000));
  o.set(o.size() - 1, 2);
  CHECK_FALSE(judge().acceptable());
}

}  // namespace attnjit::test
