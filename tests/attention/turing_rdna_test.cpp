// Turing and RDNA, which load through registers. A later NVIDIA GPU can run Turing's code.
#include "attnjit/error.hpp"
#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "harness/pages.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensors;
using tools::Shape;

void check_widths(const Backend& backend, DType dtype) {
  for (const int head_dim : {20, 64, 112, 128, 256}) {
    CAPTURE(head_dim);
    const Config config{
        .dtype = dtype, .head_dim = head_dim, .mask = {.causal = head_dim != 64}, .deterministic = head_dim == 112};
    check_attention(backend, config, Shape{1, 2, 1, 140, 170}, Pass::backward);
  }
  check_attention(backend, {.dtype = dtype, .head_dim = 512}, Shape{1, 1, 1, 40, 50}, Pass::backward);
}

void check_variants(const Backend& backend, DType dtype) {
  const std::vector<Config> configs{
      {.dtype = dtype, .head_dim = 64, .mask = {.window = {90, 5}}, .softcap = 2},
      {.dtype = dtype, .head_dim = 32, .mask = {.chunk = 100}, .dropout = 0.3F},
      {.dtype = dtype,
       .head_dim = 48,
       .mask_function = "(q / 50 + kv / 70) % 2 == 0",
       .score_function = "score - abs(q - kv) / 99.0"},
  };
  for (const Config& config : configs) {
    HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 200, 250}, Pass::backward);
    inputs["sinks"] = tensor_of(DType::f32, {0.5F, 4});
    inputs["alibi_slopes"] = tensor_of(DType::f32, {0.01F, 0.1F});
    pack(inputs, "cu_seqlens_q", {3, 150, 150, 190});
    pack(inputs, "cu_seqlens_k", {0, 170, 200, 200});
    check_attention(backend, config, inputs);
  }
}

void check_bias(const Backend& backend, DType dtype) {
  const Config config{.dtype = dtype, .head_dim = 32};
  for (const DType of_bias : {dtype, DType::f32}) {
    HostTensors inputs = random_inputs(config, Shape{2, 2, 1, 40, 56}, Pass::backward);
    inputs["bias"] = tools::HostTensor::random(of_bias, {1, 2, 40, 56}, 7);
    check_attention(backend, config, inputs);
  }
}

void check_pages(const Backend& backend, const Config& config) {
  const DType cache = config.kv_dtype.value_or(config.dtype);
  HostTensors inputs = random_inputs(config, Shape{1, 6, 2, 90, 0});
  pack(inputs, "cu_seqlens_q", {0, 70, 71, 90});
  const ShuffledPages pages({200, 90, 19}, 5);
  pages.describe(inputs);
  inputs["k"] = pages.pool(cache, 2, config.head_dim, 1);
  inputs["v"] = pages.pool(cache, 2, config.head_dim, 2);
  check_attention(backend, config, inputs);
}

void check_all(const Device& device, DType dtype) {
  const Backend backend{device, ScheduleKind::cooperative};
  CAPTURE(device.info().name, name(dtype));
  check_widths(backend, dtype);
  check_variants(backend, dtype);
  check_bias(backend, dtype);
  check_pages(backend, {.dtype = dtype, .head_dim = 128, .mask = {.causal = true}});
  check_pages(backend, {.dtype = dtype, .kv_dtype = DType::e4m3, .out_dtype = DType::f32, .head_dim = 64});
}

}  // namespace

TEST_CASE("Turing and RDNA compute both passes, the variants and pages", "[variants]") {
  check_all(Device::open("sim:sm_75"), DType::f16);
  check_all(Device::open("sim:gfx1100"), DType::bf16);
  check_all(Device::open("sim:gfx1201"), DType::f16);
  check_pages({Device::open("sim:gfx1201"), ScheduleKind::cooperative}, {.dtype = DType::e4m3, .head_dim = 128});
}

TEST_CASE("Turing's code is right on the GPU", "[gpu]") {
  const std::vector<Backend> found = backends(true);
  if (!found.empty() && found[0].device.info().name.starts_with("cuda"))
    check_all(Device::open("", {.target = Target::parse("sm_75")}), DType::f16);
}

TEST_CASE("A type that the target can't multiply is refused by name", "[variants]") {
  const auto refusal = [](const char* target, DType dtype) {
    return message_of<UsageError>(
        [&] { generate({.dtype = dtype, .head_dim = 64}, Pass::forward, Target::parse(target)); });
  };
  CHECK_THAT(refusal("sm_75", DType::bf16), says("sm_75 has no matrix instruction for bf16; use f16"));
  CHECK_THAT(refusal("sm_75", DType::e4m3), says("for e4m3; use f16"));
  CHECK_THAT(refusal("gfx1100", DType::f32), says("for f32; use f16 or bf16"));
}

}  // namespace attnjit::test
