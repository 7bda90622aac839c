// The 8-bit floats: as a cache under 16-bit queries, and throughout.
#include <algorithm>
#include <cmath>

#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

std::vector<DType> formats(const Backend& backend) {
  if (backend.kind == ScheduleKind::specialised) return {DType::e4m3};
  return {DType::e4m3, DType::e4m3fnuz};
}

TEST_CASE("Each 8-bit float has its own range, zeros and NaN", "[fp8]") {
  const auto value = [](std::uint8_t bits, DType dtype) { return read_element(&bits, dtype); };
  CHECK(value(0x7e, DType::e4m3) == 448);
  CHECK(value(0x7f, DType::e4m3fnuz) == 240);
  CHECK(value(0x01, DType::e4m3) == 0x1p-9F);
  CHECK(value(0x01, DType::e4m3fnuz) == 0x1p-10F);
  CHECK(value(0x80, DType::e4m3) == 0);
  CHECK(value(0xff, DType::e4m3fnuz) == -240);
  CHECK(std::isnan(value(0x80, DType::e4m3fnuz)));
  CHECK(std::isnan(value(0xff, DType::e4m3)));
  CHECK(tensor_of(DType::e4m3, {-1e9F}).get(0) == -448);
  CHECK(tensor_of(DType::e4m3, {17}).get(0) == 16);
  CHECK(tensor_of(DType::e4m3, {19}).get(0) == 20);
  CHECK(tensor_of(DType::e4m3fnuz, {-1e-9F}).get(0) == 0);
}

BACKEND_TEST(every_byte, "Every byte of either format is read as the host reads it", "[fp8]") {
  for (const DType fp8 : formats(backend)) {
    for (const DType dtype : {fp8, DType::f16, DType::bf16}) {
      if (dtype != fp8 && backend.kind == ScheduleKind::specialised) continue;
      const Config config{.dtype = dtype, .kv_dtype = fp8, .head_dim = 256};
      HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 1, 1});
      for (int n = 0; n < 256; ++n) inputs["v"].bytes[n] = static_cast<std::byte>(n);
      const HostTensor o = results(backend, config, inputs).at("o");
      int wrong = 0;
      for (int n = 0; n < 256; ++n)
        wrong += o.get(n) == inputs["v"].get(n) || (std::isnan(o.get(n)) && std::isnan(inputs["v"].get(n))) ? 0 : 1;
      CHECK(wrong == 0);
    }
  }
}

BACKEND_TEST(descales, "Descales of any sign apply to their own sequence and head", "[fp8]") {
  for (const float softcap : {0.0F, 4.0F}) {
    const Config config{.dtype = formats(backend).back(), .head_dim = 96, .mask = {.causal = true}, .softcap = softcap};
    HostTensors inputs = random_inputs(config, Shape{2, 4, 2, 70, 300});
    inputs["q_descale"] = tensor_of(DType::f32, {1.25F, 0.5F});
    inputs["k_descale"] = tensor_of(DType::f32, {1, -1.5F, 0, 2});
    inputs["v_descale"] = tensor_of(DType::f32, {3, -0.25F});
    inputs["k_descale"].shape = {2, 2};
    inputs["v_descale"].shape = {2, 1};
    check_attention(backend, config, inputs);
  }
}

BACKEND_TEST(long_context, "The mean of 131,072 ones in fp8 is one, in one split", "[fp8]") {
  const Config config{.dtype = DType::e4m3,
                      .head_dim = 32,
                      .schedule = {.block_m = backend.kind == ScheduleKind::specialised ? 64 : 16, .splits = 1}};
  HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 1, 131072});
  rewrite(inputs["q"], [](float, std::int64_t) { return 0; });
  rewrite(inputs["v"], [](float, std::int64_t) { return 1; });
  CHECK(results(backend, config, inputs).at("o").get(0) == 1);
}

BACKEND_TEST(rescaled_sums, "Long fp8 sums stay right when later keys outweigh the first", "[fp8]") {
  const Config config{.dtype = DType::e4m3, .head_dim = 32};
  HostTensors inputs = random_inputs(config, Shape{1, 5, 1, 20, 7000});
  rewrite(inputs["k"], [](float key, std::int64_t row) { return key * (row < 3000 ? 0.3F : 1.0F); });
  rewrite(inputs["v"], [](float value, std::int64_t row) { return value + (row < 4400 ? 2.0F : -1.0F); });
  check_attention(backend, config, inputs);
}

BACKEND_TEST(growing_weights, "A weight that outgrows its reference never saturates", "[fp8]") {
  // Rows differ in how far the first key, which they see last, stands above the others: from 2 to 12 times.
  for (const DType dtype : formats(backend)) {
    const Config config{.dtype = dtype, .head_dim = 32, .scale = 1.0F / 128};
    HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 256, 257});
    rewrite(inputs["q"], [](float, std::int64_t row) { return 3 + row / 32; });
    rewrite(inputs["k"], [](float, std::int64_t row) { return row == 0 ? 1 : 0; });
    rewrite(inputs["v"], [](float, std::int64_t row) { return row == 0 ? 1 : 0; });
    check_attention(backend, config, inputs);
  }
}

}  // namespace
}  // namespace attnjit::test
