// Paged keys and values, split keys, decode, latent attention and float32 outputs.
#include <cmath>

#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "harness/pages.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

// Prefill, speculative tokens and decode in one call, on shuffled pages whose unused slots hold NaN.
HostTensors paged_inputs(const Config& config, int page_size) {
  HostTensors inputs = random_inputs(config, Shape{1, 4, 2, 146, 0});
  pack(inputs, "cu_seqlens_q", {0, 140, 144, 145, 146});
  const ShuffledPages pages({300, 37, 0, 513}, page_size);
  pages.describe(inputs);
  for (const char* name : {"k", "v"}) inputs[name] = pages.pool(config.dtype, 2, config.head_dim, name[0]);
  return inputs;
}

}  // namespace

BACKEND_TEST(pages, "Pages of any size are right, whatever their unused slots hold", "[serving]") {
  const Config config{.head_dim = 64, .mask = {.causal = true}};
  for (const int page_size : {1, 7, 16, 48, 256}) {
    CAPTURE(page_size);
    check_attention(backend, config, paged_inputs(config, page_size));
  }
}

BACKEND_TEST(wild_pages, "Page numbers and lengths out of range stay within the pool", "[serving]") {
  const Config config{.head_dim = 32};
  HostTensors inputs = random_inputs(config, Shape{2, 2, 1, 3, 32});
  inputs["page_table"] = tensor_of(DType::i32, {-1, 2e9F, 2, -2e9F});
  inputs["page_table"].shape = {2, 2};
  check_attention(backend, config, inputs);
  inputs["seqlens_k"] = tensor_of(DType::i32, {2e9F, -1});
  check_attention(backend, config, inputs);
  for (const char* name : {"k", "v"}) inputs[name] = HostTensor(config.dtype, {0, 32, 1, 32});
  check_attention(backend, config, inputs);
}

BACKEND_TEST(freed_pages, "Pages wholly behind a window or a chunk may hold NaN", "[serving]") {
  for (const int queries : {1, 40}) {
    for (const Mask mask :
         {Mask{.causal = true, .window = {.left = 112 - queries}}, Mask{.causal = true, .chunk = 144}}) {
      CAPTURE(queries, mask.chunk);
      const Config config{.head_dim = 64, .mask = mask};
      HostTensors inputs = random_inputs(config, Shape{1, 2, 1, queries, 0});
      for (const char* name : {"k", "v"}) inputs[name] = HostTensor::random(config.dtype, {8, 16, 1, 64}, name[0]);
      inputs["page_table"] = tensor_of(DType::i32, {0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7});
      inputs["page_table"].shape = {1, 16};
      check_attention(backend, config, inputs);
      const HostTensor clean = results(backend, config, inputs).at("o");
      for (const char* name : {"k", "v"}) {
        for (int n = 0; n < 16 * 64; ++n) inputs[name].set(n, NAN);
      }
      CHECK(results(backend, config, inputs).at("o").bytes == clean.bytes);
    }
  }
}

static void check_last_page(const Backend& backend, std::int64_t last) {
  const Config config = backend.configure({.head_dim = 64});
  const HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 5, 16});
  const tools::Workload workload(backend.device, config, inputs);
  constexpr std::int64_t page_elements = 16 * 64;
  // A page holds its keys, then its values.
  const Buffer pool = backend.device.allocate((last + 1) * page_elements * 2 * 2);
  auto* start = static_cast<std::byte*>(pool.data());
  ForwardTensors tensors = workload.forward_tensors();
  for (const int side : {0, 1}) {
    backend.device.upload(start + (2 * last + side) * page_elements * 2, inputs.at(side == 0 ? "k" : "v").bytes.data(),
                          page_elements * 2);
    (side == 0 ? tensors.k : tensors.v) = {
        start + side * page_elements * 2, config.dtype, {last + 1, 16, 1, 64}, {2 * page_elements, 64, 64, 1}};
  }
  HostTensor table = tensor_of(DType::i32, {static_cast<float>(last)});
  table.shape = {1, 1};
  const tools::DeviceTensor placed(backend.device, table);
  tensors.extras.page_table = placed.view();
  CHECK(classify(tensors).large_pool == (pool.size() > std::size_t{16} << 30));
  forward(backend.device, config, tensors);
  check_results(workload.check());
}

BACKEND_TEST(large_pools, "A page more than 2^31 elements or 16 GiB into its pool is found", "[serving]") {
  for (const int bits : {21, 22}) check_last_page(backend, (std::int64_t{1} << bits) + 8);
}

TEST_CASE("A plan for a large pool takes small pages too", "[serving]") {
  const Device device = Device::open("sim:sm_90a");
  const Config config{.head_dim = 64, .mask = {.causal = true}};
  const tools::Workload workload(device, config, paged_inputs(config, 7));
  ProblemClass problem = classify(workload.forward_tensors());
  problem.large_pool = true;
  const auto plan = ForwardPlan::compile(device, config, problem);
  const Buffer memory = device.allocate(plan.workspace_size(workload.forward_tensors()));
  plan.run(workload.forward_tensors(), {.workspace = {memory.data(), memory.size()}});
  check_results(workload.check());
}

BACKEND_TEST(splits, "Split keys give the same result, with more splits than work too, and count a sink once",
             "[serving]") {
  for (const int splits : {2, 70}) {
    Config config{.head_dim = 64, .mask = {.causal = true}, .softcap = 5, .schedule = {.splits = splits}};
    HostTensors inputs = splits == 2 ? paged_inputs(config, 16) : random_inputs(config, Shape{2, 2, 1, 3, 600});
    inputs["sinks"] = HostTensor::random(DType::f32, {splits == 2 ? 4 : 2}, 1);
    check_attention(backend, config, inputs);
    config.mask_function = "kv < 4 || q - kv < 200";
    check_attention(backend, config, inputs);
  }
  check_attention(backend, {.head_dim = 40, .schedule = {.splits = 3}}, Shape{1, 1, 1, 5, 0});
}

BACKEND_TEST(decode, "Heads that share a tile each get their own scores, sinks and rows", "[serving]") {
  for (const auto& [group, queries] : {std::pair{1, 1}, {3, 5}, {7, 9}, {70, 2}}) {
    Config config{.head_dim = 64, .mask = {.causal = true}, .score_function = "score + 0.1 * h * (kv % 2)"};
    HostTensors inputs = random_inputs(config, Shape{2, 2 * group, 2, queries, 600});
    inputs["seqlens_k"] = tensor_of(DType::i32, {577, 4});
    inputs["sinks"] = HostTensor::random(DType::f32, {2 * group}, 1);
    inputs["bias"] = HostTensor::random(DType::f32, {2 * group, queries, 600}, 2);
    check_attention(backend, config, inputs);
    config.mask_function = "kv < 4 || q - kv < 200";
    pack(inputs, "cu_seqlens_q", {0, 1, static_cast<float>(2 * queries - 1)});
    check_attention(backend, config, inputs);
  }
}

TEST_CASE("Decode packs a group into small tiles, and splits its keys only if they are many", "[serving]") {
  const Device device = Device::open("sim:sm_90a");
  const Config config{.head_dim = 64};
  for (const int keys : {100, 2000}) {
    const tools::Workload workload(device, config, random_inputs(config, Shape{1, 8, 2, 1, keys}));
    const auto plan = ForwardPlan::compile(device, config, classify(workload.forward_tensors()));
    CHECK(plan.schedule().block_m == 16);
    CHECK(plan.schedule().block_h == 4);
    CHECK((plan.workspace_size(workload.forward_tensors()) > 0) == (keys > 100));
  }
}

TEST_CASE("Decode that prefetches early stays within its tensors, and uses nothing that it peeked at", "[serving]") {
  const Backend backend{Device::open("sim:sm_90a"), ScheduleKind::cooperative};
  Config config{.head_dim = 72, .schedule = {.switches = {{"prefetch-early", true}, {"evict-first", true}}}};
  HostTensors inputs = random_inputs(config, Shape{2, 6, 2, 1, 300});
  inputs["page_table"] = tensor_of(DType::i32, {-1, 2e9F, 1, -2e9F});
  inputs["page_table"].shape = {2, 2};
  inputs["seqlens_k"] = tensor_of(DType::i32, {2e9F, -1});
  check_attention(backend, config, inputs);

  const ProblemClass problem = classify(tools::Workload(backend.device, config, inputs).forward_tensors());
  const std::string code = generate(config, Pass::forward, backend.device.info().target, problem).ir();
  const std::size_t wait = code.find("await_earlier");
  CHECK(code.rfind("peek_global") < wait);
  CHECK(code.rfind("prefetch %") < wait);
  CHECK(code.find("load_global") > wait);

  config.mask_function = "kv % 100 < 4";
  CHECK_THAT(message_of<UsageError>([&] { results(backend, config, inputs); }), says("prefetch-early needs"));
}

BACKEND_TEST(invariance, "In batch-invariant mode a request has the same bits alone and among 63 others", "[serving]") {
  constexpr std::int64_t row = std::int64_t{4} * 32;

  for (const std::optional<int> splits : {std::optional<int>(), std::optional(3)}) {
    const Config config{
        .head_dim = 32, .mask = {.causal = true}, .batch_invariant = true, .schedule = {.splits = splits}};
    // The request has two queries and comes first. The last one is a prefill.
    HostTensors many = random_inputs(config, Shape{64, 4, 1, 20, 400});
    std::vector<float> boundaries{0};
    for (int n = 0; n < 64; ++n) boundaries.push_back(n < 63 ? static_cast<float>(n + 2) : 200);
    pack(many, "cu_seqlens_q", boundaries);
    many["seqlens_k"] = tensor_of(DType::i32, std::vector<float>(64, 40));
    many["seqlens_k"].set(0, 391);

    HostTensors alone = random_inputs(config, Shape{1, 4, 1, 2, 391});
    for (const char* name : {"q", "k", "v"})
      std::ranges::copy_n(many[name].bytes.begin(), std::ssize(alone[name].bytes), alone[name].bytes.begin());
    const HostTensor first = results(backend, config, alone).at("o");
    CHECK(non_finite(first) == 0);
    CHECK(std::ranges::equal(first.bytes, std::span(results(backend, config, many).at("o").bytes).first(2 * row * 2)));
  }
}

BACKEND_TEST(latent, "Latent attention is right with V as K's first 512 columns", "[serving]") {
  const Config config = backend.configure({.head_dim = 576, .head_dim_v = 512, .schedule = {.splits = 2}});
  HostTensors inputs = random_inputs(config, Shape{2, 2, 1, 1, 100});
  for (std::int64_t n = 0; n < inputs["v"].size(); ++n) inputs["v"].set(n, inputs["k"].get(n / 512 * 576 + n % 512));
  const tools::Workload workload(backend.device, config, inputs);
  ForwardTensors tensors = workload.forward_tensors();
  tensors.v = {tensors.k.data, config.dtype, tensors.v.shape, tensors.k.strides};
  forward(backend.device, config, tensors);
  check_results(workload.check());
}

BACKEND_TEST(float_outputs, "A float32 output is not rounded to 16 bits", "[serving]") {
  for (const int splits : {1, 2}) {
    const Config config{.out_dtype = DType::f32, .head_dim = 32, .scale = 0, .schedule = {.splits = splits}};
    HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 1, 4});
    rewrite(inputs["v"], [](float, std::int64_t row) { return row == 0 ? 1 : 1 + 0x1p-7F; });
    CHECK(results(backend, config, inputs).at("o").get(0) == 1 + 0x3p-9F);
  }
}

TEST_CASE("Backward refuses what only serves forward", "[serving]") {
  const auto refusal = [](const Config& config, const ProblemClass& problem = {}) {
    return message_of<UsageError>([&] { generate(config, Pass::backward, Target::parse("sm_90a"), problem); });
  };
  CHECK_THAT(refusal({.head_dim = 64}, {.tensors = {{"page_table", {DType::i32}}}}), says("page_table"));
  CHECK_THAT(refusal({.head_dim = 64, .schedule = {.splits = 2}}), says("splits"));
  CHECK_THAT(refusal({.out_dtype = DType::f32, .head_dim = 64}), says("out_dtype"));
  CHECK_THAT(refusal({.dtype = DType::e4m3, .head_dim = 64}), says("in forward e4m3"));
  CHECK_THAT(refusal({.kv_dtype = DType::e4m3, .head_dim = 64}), says("kv_dtype"));
  CHECK_THAT(refusal({.head_dim = 64, .batch_invariant = true}), says("batch_invariant"));
  CHECK_THAT(refusal({.head_dim = 64}, {.tensors = {{"k_descale", {DType::f32}}}}), says("k_descale"));
  CHECK_THAT(refusal({.head_dim = 577, .head_dim_v = 512}), says("from 1 to 576"));
}

}  // namespace attnjit::test
