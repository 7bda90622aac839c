// What only CDNA's kernels do: running half of the waves a barrier behind, and rounding to bf16 in software.
#include <bit>

#include "attnjit/error.hpp"
#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "harness/pages.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

Backend simulated(const char* device) { return {Device::open(device), ScheduleKind::cooperative}; }

}  // namespace

TEST_CASE("Staggered waves give the same bits as waves in step", "[attention]") {
  const Backend backend = simulated(GENERATE("sim:gfx942", "sim:gfx950"));
  Config config{.head_dim = 64, .mask = {.causal = true}, .schedule = {.stages = GENERATE(2, 3)}};
  const HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 300, GENERATE(0, 10, 400)});
  const HostTensor in_step = results(backend, config, inputs).at("o");
  config.schedule.switches["stagger"] = true;
  check_attention(backend, config, inputs);
  const bool same = results(backend, config, inputs).at("o").bytes == in_step.bytes;
  CHECK(same);
}

TEST_CASE("Staggered waves take pages and work items, but no keys that must be converted", "[attention]") {
  const Backend backend = simulated("sim:gfx950");
  Config config{.head_dim = 64,
                .mask = {.causal = true},
                .schedule = {.splits = 0, .switches = {{"stagger", true}, {"work-items", true}}}};
  HostTensors inputs = random_inputs(config, Shape{1, 4, 2, 290, 0});
  pack(inputs, "cu_seqlens_q", {0, 270, 271, 290});
  const ShuffledPages pages({400, 90, 19}, 5);
  pages.describe(inputs);
  const auto fill_pools = [&](DType dtype) {
    inputs["k"] = pages.pool(dtype, 2, config.head_dim, 1);
    inputs["v"] = pages.pool(dtype, 2, config.head_dim, 2);
  };
  fill_pools(config.dtype);
  check_attention(backend, config, inputs);

  config.kv_dtype = DType::i8;
  fill_pools(DType::i8);
  CHECK_THAT(message_of<UsageError>([&] { results(backend, config, inputs); }), says("need no conversion"));
}

TEST_CASE("A NaN with all its bits set survives the rounding of the weights", "[attention]") {
  const Backend backend = simulated("sim:gfx942");
  const auto nan = std::bit_cast<float>(GENERATE(0x7fffffffU, 0xffffffffU));
  const auto with_nan = [&](HostTensor tensor) {
    tensor.set(3, nan);
    return tensor;
  };
  Config config{.dtype = DType::bf16, .head_dim = 16};
  HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 1, 8}, Pass::backward);
  inputs["bias"] = with_nan(HostTensor::random(DType::f32, {1, 1, 1, 8}, 7));
  const HostTensors spoilt = results(backend, config, inputs);
  for (const char* name : {"o", "dq", "dk", "dv"}) CHECK(non_finite(spoilt.at(name)) >= config.head_dim);

  config.kv_dtype = DType::e4m3;
  inputs = random_inputs(config, Shape{1, 1, 1, 1, 8});
  inputs["v_token_descale"] = with_nan(HostTensor::random(DType::f32, {1, 8, 1}, 7));
  CHECK(non_finite(results(backend, config, inputs).at("o")) == config.head_dim);
}

}  // namespace attnjit::test
