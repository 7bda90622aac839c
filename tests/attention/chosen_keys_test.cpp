// Calls in which each query chooses its keys. The random test combines them with the other features.
#include <cmath>
#include <cstring>
#include <limits>

#include "call/stored_name.hpp"
#include "emitters/ptx/toolchain.hpp"
#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "harness/pages.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

// Returns lists that go through the even entries below `bound` in steps of 14. Each list starts further on.
HostTensor even_lists(const Dims& shape, int bound) {
  HostTensor lists(DType::i32, shape);
  const std::int64_t entries = shape[shape.rank() - 1];
  for (std::int64_t n = 0; n < lists.size(); ++n)
    lists.set(n, static_cast<float>((n / entries * 2 + n % entries * 14) % bound));
  return lists;
}

// The specialised schedule has no backward for chosen keys.
Pass passes_of(const Backend& backend) {
  return backend.kind == ScheduleKind::specialised ? Pass::forward : Pass::backward;
}

ProblemClass with_lists(int heads, bool values_in_keys = false) {
  return {.tensors = {{"key_indices", {DType::i32}}},
          .decode = {heads, heads > 16 ? 64 : 16},
          .values_in_keys = values_in_keys};
}

// The inputs have no v, so it is a view of k, and dv is one of dk.
void check_shared_cache(const Backend& backend) {
  for (const auto& [head_dim, heads, run] : {std::tuple{576, 128, 1}, {512, 16, 1}, {512, 40, 32}}) {
    CAPTURE(head_dim, heads, run);
    const Config config{
        .head_dim = head_dim, .head_dim_v = 512, .mask = {.index_block = run}, .deterministic = run > 1};
    HostTensors inputs = random_inputs(config, Shape{1, heads, 1, 2, 300}, Pass::backward);
    inputs.erase("v");
    inputs["key_indices"] = even_lists({1, 2, 1, run == 1 ? 140 : 5}, run == 1 ? 320 : 10);
    check_attention(backend, config, inputs);
  }
}

void check_fp8_cache(const Backend& backend) {
  const Config config{.kv_dtype = DType::e4m3, .head_dim = 576, .head_dim_v = 512, .mask = {.causal = true}};
  HostTensors inputs{{"q", HostTensor::random(config.dtype, {2, 1, 16, 576}, 1)}};
  const ShuffledPages pages({37, 300}, 16);
  pages.describe(inputs);
  inputs["k"] = pages.pool(DType::e4m3, 1, 512, 2);
  inputs["k_rope"] = pages.pool(config.dtype, 1, 64, 3);
  inputs["kv_group_descale"] = pages.pool(DType::f32, 1, 4, 4);
  check_attention(backend, config, inputs);
  inputs["key_indices"] = even_lists({2, 1, 1, 150}, 320);
  check_attention(backend, config, inputs);

  inputs["kv_group_descale"] = pages.pool(DType::f32, 1, 1, 4);
  CHECK_THAT(message_of<UsageError>([&] { results(backend, config, inputs); }), says("kv_group_descale has shape"));
}

}  // namespace

BACKEND_TEST(unnamed_keys, "A key that no list names may hold NaN, and gets gradients of zero", "[chosen]") {
  for (const int run : {1, 16}) {
    CAPTURE(run);
    const Config config{.head_dim = 64, .mask = {.index_block = run}, .deterministic = true};
    HostTensors inputs = random_inputs(config, Shape{2, 6, 2, 5, 190}, passes_of(backend));
    inputs["key_indices"] = even_lists({2, 5, 2, run == 1 ? 37 : 3}, run == 1 ? 200 : 16);
    check_attention(backend, config, inputs);
    const HostTensors wanted = results(backend, config, inputs);
    for (const char* name : {"k", "v"})
      rewrite(inputs[name], [&](float value, std::int64_t key) { return key / run % 2 == 0 ? value : NAN; });
    for (const auto& [name, tensor] : results(backend, config, inputs)) {
      CAPTURE(name);
      CHECK(tensor.bytes == wanted.at(name).bytes);
    }
  }
}

BACKEND_TEST(wild_entries, "An entry far out of range names no key", "[chosen]") {
  using Narrow = std::numeric_limits<std::int32_t>;
  using Wide = std::numeric_limits<std::int64_t>;
  const std::vector<std::int64_t> entries{
      1, Narrow::min(), Narrow::max(), 1 << 26, (1LL << 32) + 2, 2 - (1LL << 32), Wide::min(), Wide::max(), 0};
  for (const int run : {1, 64}) {
    const Config config{.head_dim = 32, .mask = {.index_block = run}};
    HostTensors inputs = random_inputs(config, Shape{1, 4, 1, 1, 200}, passes_of(backend));
    HostTensor& lists = inputs["key_indices"] = HostTensor(DType::i64, {1, 1, 1, std::ssize(entries)});
    std::memcpy(lists.bytes.data(), entries.data(), lists.bytes.size());
    check_attention(backend, config, inputs);
    inputs["key_indices"] = HostTensor(DType::i32, {1, 1, 1, 0});
    check_attention(backend, config, inputs);
  }
}

BACKEND_TEST(chosen_pages, "Chosen keys are found in pages of any size", "[chosen]") {
  for (const auto& [page_size, run] : {std::pair{1, 1}, {16, 1}, {7, 16}, {16, 32}, {64, 16}}) {
    CAPTURE(page_size, run);
    const Config config{.head_dim = 64, .mask = {.causal = true, .index_block = run}};
    HostTensors inputs = random_inputs(config, Shape{1, 12, 2, 6, 0});
    pack(inputs, "cu_seqlens_q", {0, 3, 4, 6});
    const ShuffledPages pages({70, 0, 260}, page_size);
    pages.describe(inputs);
    inputs["k"] = pages.pool(config.dtype, 2, 64, 1);
    inputs["v"] = pages.pool(config.dtype, 2, 64, 2);
    inputs["key_indices"] = even_lists({6, 2, run == 1 ? 90 : 4}, run == 1 ? 300 : 10);
    check_attention(backend, config, inputs);
  }
}

SCHEDULE_TEST(latent, chosen_shared, "The latent schedule takes chosen keys with and without a tail", "[chosen]") {
  check_shared_cache(backend);
}

SCHEDULE_TEST(cooperative, chosen_joined, "The gradients of a shared cache can go to one tensor", "[chosen]") {
  check_shared_cache(backend);
}

SCHEDULE_TEST(latent, small_scale, "A tiny scale doesn't make the joined gradients underflow in f16", "[chosen]") {
  const Config config{.dtype = DType::f16, .head_dim = 576, .head_dim_v = 512, .scale = 0x1p-13F};
  HostTensors inputs = random_inputs(config, Shape{1, 4, 1, 1, 200}, Pass::backward);
  inputs.erase("v");
  check_attention(backend, config, inputs);
}

TEST_CASE("A dv that is a view of dk is refused unless the plan is for that", "[chosen]") {
  const Device device = Device::open("sim:sm_90a");
  const Config plain{.head_dim = 64};
  HostTensors inputs = random_inputs(plain, Shape{1, 2, 1, 4, 20}, Pass::backward);
  inputs.erase("v");
  CHECK_THAT(message_of<UsageError>([&] { tools::Workload(device, plain, inputs).launch(); }),
             says("dv is a view of dk"));

  const Config wide{.head_dim = 576, .head_dim_v = 512};
  const tools::Workload apart(device, wide, random_inputs(wide, Shape{1, 2, 1, 1, 20}, Pass::backward));
  const BackwardPlan joined = BackwardPlan::compile(device, wide, {.joined_gradients = true});
  CHECK_THAT(message_of<UsageError>([&] { joined.run(apart.backward_tensors()); }), says("needs dv to be a view"));
}

SCHEDULE_TEST(cooperative, composite_cache, "An fp8 latent cache has descales for groups, and a tail in 16 bits",
              "[chosen]") {
  check_fp8_cache(backend);
}

SCHEDULE_TEST(latent, widened_cache, "The latent schedule widens an fp8 latent cache", "[chosen]") {
  check_fp8_cache(backend);
}

SCHEDULE_TEST(cooperative, dense_latent, "Backward takes the head dims of latent attention without lists too",
              "[chosen]") {
  check_attention(backend, {.head_dim = 576, .head_dim_v = 512, .mask = {.causal = true}}, Shape{1, 2, 1, 20, 70},
                  Pass::backward);
}

TEST_CASE("The workspace of backward with chosen keys is linear in the queries and the keys", "[chosen]") {
  const Device device = Device::open("sim:sm_90a");
  for (const bool deterministic : {false, true}) {
    const Config config{.head_dim = 64, .deterministic = deterministic};
    const auto workspace = [&](std::int64_t length) {
      HostTensors inputs = random_inputs(config, Shape{1, 4, 1, length, length}, Pass::backward);
      inputs["key_indices"] = even_lists({1, length, 1, length / 8}, static_cast<int>(length));
      const tools::Workload workload(device, config, inputs);
      const BackwardTensors& tensors = workload.backward_tensors();
      return BackwardPlan::compile(device, config, classify(tensors)).workspace_size(tensors);
    };
    CHECK(workspace(1024) <= 4 * workspace(256));
  }
}

TEST_CASE("What can't go with chosen keys is refused by name", "[chosen]") {
  const auto refusal = [](const Config& config, const ProblemClass& problem, Pass pass = Pass::forward) {
    return message_of<UsageError>([&] { generate(config, pass, Target::parse("sm_90a"), problem); });
  };
  CHECK_THAT(refusal({.head_dim = 64, .mask = {.index_block = 16}}, {}), says("there is no key_indices"));
  CHECK_THAT(refusal({.head_dim = 64, .mask = {.index_block = 0}}, with_lists(16)), says("index_block is 0"));
  CHECK_THAT(refusal({.head_dim = 64, .dropout = 0.1F}, with_lists(16)), says("dropout can't be used with"));
  CHECK_THAT(refusal({.head_dim = 64, .schedule = {.block_h = 4}}, with_lists(16)), says("block_h can't be set"));
  CHECK_THAT(refusal({.head_dim = 64, .schedule = {.kind = ScheduleKind::specialised}}, with_lists(16), Pass::backward),
             says("takes no key_indices"));

  const Config config{.head_dim = 32};
  HostTensors inputs = random_inputs(config, Shape{1, 6, 2, 5, 20});
  inputs["key_indices"] = even_lists({1, 5, 6, 3}, 20);
  const Backend backend{Device::open("sim:sm_80"), ScheduleKind::cooperative};
  CHECK_THAT(message_of<UsageError>([&] { results(backend, config, inputs); }), says("key_indices has shape"));
}

TEST_CASE("The stored name of a call with chosen keys has the size of their blocks", "[chosen]") {
  const detail::Request request({.head_dim = 128, .mask = {.index_block = 64}}, Pass::forward, with_lists(16));
  CHECK(stored_name(request) == "forward bf16 head_dim=128 index_block=64 key_indices=i32 decode=16/16");
}

TEST_CASE("The defaults for chosen keys assemble with no spills in forward", "[ptxas]") {
  if (!ptx::find_tool("ptxas")) return skip("ptxas is not installed");
  for (const auto& [head_dim, heads, run] : {std::tuple{576, 64, 1}, {512, 64, 1}, {128, 16, 128}, {128, 64, 1}}) {
    const Config config{.head_dim = head_dim, .head_dim_v = std::min(head_dim, 512), .mask = {.index_block = run}};
    for (const KernelResources& kernel :
         generate(config, Pass::forward, Target::parse("sm_90a"), with_lists(heads, head_dim > 128)).resources()) {
      CAPTURE(kernel.name, head_dim, heads, run, kernel.warnings);
      CHECK(kernel.spilled_bytes == 0);
      CHECK(kernel.warnings.empty());
    }
  }
}

TEST_CASE("The latent kernels for backward and for an fp8 cache keep to their registers", "[ptxas]") {
  if (!ptx::find_tool("ptxas")) return skip("ptxas is not installed");
  const auto check = [](const Config& config, Pass pass, const ProblemClass& problem) {
    for (const KernelResources& kernel : generate(config, pass, Target::parse("sm_90a"), problem).resources()) {
      CAPTURE(kernel.name, config.head_dim, kernel.warnings);
      // With a tail, backward keeps a few words in memory from one tile to the next.
      CHECK(kernel.spilled_bytes <= (pass == Pass::backward && config.head_dim > 512 ? 48 : 0));
      CHECK(kernel.warnings.empty());
    }
  };
  ProblemClass joined = with_lists(64, true);
  joined.joined_gradients = true;
  for (const int head_dim : {512, 576}) check({.head_dim = head_dim, .head_dim_v = 512}, Pass::backward, joined);
  ProblemClass scaled = with_lists(64, true);
  scaled.tensors.insert({{"k_rope", {DType::bf16, Strides::aligned}}, {"kv_group_descale", {DType::f32}}});
  check({.kv_dtype = DType::e4m3, .head_dim = 576, .head_dim_v = 512}, Pass::forward, scaled);
}

}  // namespace attnjit::test
