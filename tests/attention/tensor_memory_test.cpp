// The tensor-memory schedule, which only the simulator can run here.
#include <cmath>

#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "harness/pages.hpp"
#include "ir/fragments.hpp"
#include "support/text.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensors;
using tools::Shape;

Backend blackwell(const char* name = "sim:sm_100a") { return {Device::open(name), ScheduleKind::tensor_memory}; }

Code default_for(const Config& config, Pass pass, const ProblemClass& problem = {}, const char* target = "sm_100a") {
  return generate(config, pass, Target::parse(target), problem);
}

}  // namespace

TEST_CASE("Both passes are right in tensor memory at every width", "[tensor-memory]") {
  for (const auto& [keys, values] : {std::pair{24, 24}, {64, 64}, {80, 80}, {128, 128}, {160, 160}, {192, 128}}) {
    CAPTURE(keys, values);
    const Config config{.dtype = keys % 64 == 0 ? DType::bf16 : DType::f16,
                        .head_dim = keys,
                        .head_dim_v = values,
                        .mask = {.causal = keys != 64}};
    check_attention(blackwell(), config, Shape{2, 4, 2, 300, 410}, Pass::backward);
  }
  check_attention(blackwell("sim:sm_103a"), {.head_dim = 256}, Shape{1, 1, 1, 140, 200});
}

TEST_CASE("The variants come along to tensor memory", "[tensor-memory]") {
  const std::vector<Config> configs{
      {.head_dim = 64, .mask = {.window = {90, 5}}, .softcap = 2},
      {.head_dim = 64, .mask = {.chunk = 100}, .dropout = 0.3F},
      {.head_dim = 64, .mask_function = "(q / 50 + kv / 140) % 2 == 0", .score_function = "score - abs(q - kv) / 99.0"},
      {.head_dim = 128, .scale = 30},
  };
  for (const Config& config : configs) {
    HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 400, 500}, Pass::backward);
    inputs["sinks"] = tensor_of(DType::f32, {0.5F, 4});
    inputs["alibi_slopes"] = tensor_of(DType::f32, {0.01F, 0.1F});
    pack(inputs, "cu_seqlens_q", {3, 290, 290, 390});
    pack(inputs, "cu_seqlens_k", {0, 330, 370, 370});
    check_attention(blackwell(), config, inputs);
  }
}

TEST_CASE("Forward in tensor memory takes pages, fp8 and 8-bit caches", "[tensor-memory]") {
  using enum DType;
  for (const auto& [dtype, cache, page] :
       {std::tuple{bf16, bf16, 64}, {f16, f16, 3}, {e4m3, e4m3, 16}, {bf16, e4m3, 16}}) {
    CAPTURE(name(dtype), name(cache), page);
    const Config config{.dtype = dtype, .kv_dtype = cache, .head_dim = 128, .mask = {.causal = true}};
    HostTensors inputs = random_inputs(config, Shape{1, 6, 2, 260, 0});
    pack(inputs, "cu_seqlens_q", {0, 170, 171, 260});
    const ShuffledPages pages({400, 90, 89}, page);
    pages.describe(inputs);
    inputs["k"] = pages.pool(cache, 2, 128, 1);
    inputs["v"] = pages.pool(cache, 2, 128, 2);
    check_attention(blackwell(), config, inputs);
  }
}

TEST_CASE("A pair of blocks is right, and without a mask gives the bits of single blocks", "[tensor-memory]") {
  const std::vector<Config> configs{
      {.head_dim = 128},
      {.dtype = DType::f16, .head_dim = 56, .mask = {.causal = true}, .schedule = {.block_m = 128}},
      {.head_dim = 192, .head_dim_v = 128, .mask = {.window = {200, 10}}, .softcap = 2},
      {.dtype = DType::e4m3, .head_dim = 64},
  };
  for (Config config : configs) {
    CAPTURE(config.head_dim);
    config.schedule.splits = 1;
    HostTensors inputs = random_inputs(config, Shape{1, 3, 1, 700, 600});
    pack(inputs, "cu_seqlens_q", {0, 650, 650, 700});
    pack(inputs, "cu_seqlens_k", {0, 520, 530, 600});
    const tools::HostTensor alone = results(blackwell(), config, inputs).at("o");
    config.schedule.switches["paired-blocks"] = true;
    check_attention(blackwell(), config, inputs);
    // With a mask, a taller tile starts its walk at another key.
    const bool same = results(blackwell(), config, inputs).at("o").bytes == alone.bytes;
    CHECK((same || config.mask != Mask{}));
  }
  const Config split{.head_dim = 64, .schedule = {.block_h = 0, .splits = 3, .switches = {{"paired-blocks", true}}}};
  check_attention(blackwell(), split, Shape{1, 4, 2, 300, 900});
}

TEST_CASE("A long row's bulk leaves tensor memory and comes back", "[tensor-memory]") {
  for (const int splits : {1, 3}) {
    const Config config{.dtype = DType::f16, .head_dim = 32, .schedule = {.block_m = 128, .splits = splits}};
    check_attention(blackwell(), config, Shape{1, 1, 1, 9, 17000});
  }
}

TEST_CASE("A polynomial exponential keeps a NaN, and gives a hidden key no weight", "[tensor-memory]") {
  const Config config{.head_dim = 32, .mask = {.causal = true}, .schedule = {.switches = {{"polynomial-exp", true}}}};
  HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 64, 64});
  rewrite(inputs["v"], [](float value, std::int64_t key) { return key == 15 ? 1e38F : value; });
  CHECK(std::abs(results(blackwell(), config, inputs).at("o").get(14 * 32)) < 10);
  rewrite(inputs["k"], [](float value, std::int64_t key) { return key == 15 ? NAN : value; });
  CHECK(non_finite(results(blackwell(), config, inputs).at("o")) == (64 - 15) * 32);
}

TEST_CASE("Tensor memory is the default for the usual shapes, and anything else says why not", "[tensor-memory]") {
  for (const char* target : {"sm_100a", "sm_103a"}) {
    for (const auto& [keys, values] : {std::pair{64, 64}, {128, 128}, {192, 128}}) {
      for (const Pass pass : {Pass::forward, Pass::backward}) {
        CHECK(default_for({.head_dim = keys, .head_dim_v = values}, pass, {}, target).schedule().kind ==
              ScheduleKind::tensor_memory);
      }
    }
  }
  CHECK(default_for({.dtype = DType::e4m3, .head_dim = 128}, Pass::forward).schedule().kind ==
        ScheduleKind::tensor_memory);
  const auto why = [](const Config& config, Pass pass, const ProblemClass& problem = {}) {
    return join(default_for(config, pass, problem).reasons());
  };
  CHECK_THAT(why({.head_dim = 576, .head_dim_v = 512}, Pass::forward, {.values_in_keys = true}),
             says("latent attention"));
  CHECK_THAT(why({.head_dim = 128}, Pass::forward, {.tensors = {{"key_indices", {DType::i32}}}}),
             says("one query's heads"));
  CHECK_THAT(why({.head_dim = 128, .deterministic = true}, Pass::backward), says("needs a kernel for dQ"));
  CHECK_THAT(why({.head_dim = 256}, Pass::backward), says("leave no tensor memory"));
}

TEST_CASE("The PTX has the descriptors that NVIDIA's own libraries make", "[tensor-memory]") {
  using ir::instruction_descriptor;
  CHECK(instruction_descriptor(DType::bf16, {128, 128}, false, false) == 0x08200490);
  CHECK(instruction_descriptor(DType::bf16, {128, 128}, false, true) == 0x08210490);
  CHECK(instruction_descriptor(DType::bf16, {128, 128}, true, true) == 0x08218490);
  CHECK(instruction_descriptor(DType::e4m3, {128, 128}, false, true) == 0x08210010);

  // A shared descriptor's high half is a constant, and its low half is the address plus a constant.
  const auto has = [](const std::string& text, std::uint64_t bits) {
    return text.find(fmt::format(", {}}};", static_cast<std::int32_t>(bits >> 32))) != std::string::npos &&
           text.find(fmt::format(", {};", static_cast<std::int32_t>(bits))) != std::string::npos;
  };
  const auto forward = [](int head_dim) { return default_for({.head_dim = head_dim}, Pass::forward).text(); };
  CHECK(has(forward(128), 0x4000404000010000));
  CHECK(has(forward(32), 0x8000402000010000));
  const auto encode = [](int slab_bytes, int row_bytes) {
    return ir::MatrixDescriptor{0, slab_bytes, 8 * row_bytes, row_bytes}.encode(ir::MatrixDescriptor::Format::tcgen05);
  };
  CHECK(encode(16, 32) == 0xc000401000010000);
  CHECK(encode(128 * 128, 128) == 0x4000404004000000);
  // K is the first buffer of backward, and the product for dQ takes it transposed.
  const std::string backward = default_for({.head_dim = 128}, Pass::backward).text();
  CHECK(has(backward, 0x4000404004000000));
  CHECK_THAT(backward, says("0x08200490") && says("0x08210490") && says("0x08218490"));
}

}  // namespace attnjit::test
