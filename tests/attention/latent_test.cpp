// The latent schedule, the class of calls whose v is a view of k, and queries in two parts.
#include <cmath>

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

Config latent_config(const char* schedule = "") {
  return {.head_dim = 576, .head_dim_v = 512, .mask = {.causal = true}, .schedule = parse_schedule(schedule)};
}

// The tools take a view of k for the v that these inputs lack.
HostTensors latent_inputs(const Config& config, const Shape& shape) {
  HostTensors inputs = random_inputs(config, shape);
  inputs.erase("v");
  return inputs;
}

// A short prefill, speculative tokens and decode in one call, on shuffled pages whose unused slots hold NaN.
HostTensors paged_inputs(const Config& config, int heads, int page_size) {
  HostTensors inputs = latent_inputs(config, Shape{1, heads, 1, 9, 0});
  pack(inputs, "cu_seqlens_q", {0, 6, 7, 9});
  const ShuffledPages pages({70, 0, 260}, page_size);
  pages.describe(inputs);
  inputs["k"] = pages.pool(config.dtype, 1, 576, 1);
  return inputs;
}

// Moves the columns of q that follow the first `head_dim_v` to q_rope.
HostTensors in_two_parts(const Config& config, HostTensors inputs) {
  const HostTensor whole = inputs.at("q");
  const int first = config.head_dim_v.value_or(0);
  for (const auto& [name, begin, end] : {std::tuple{"q", 0, first}, {"q_rope", first, config.head_dim}}) {
    Dims shape = whole.shape;
    shape[shape.rank() - 1] = end - begin;
    HostTensor& part = inputs[name] = HostTensor(whole.dtype, shape);
    for (std::int64_t n = 0; n < part.size(); ++n)
      part.set(n, whole.get(n / (end - begin) * config.head_dim + begin + n % (end - begin)));
  }
  return inputs;
}

Schedule default_for(const Config& config, const ProblemClass& problem, const char* target = "sm_90a") {
  return generate(config, Pass::forward, Target::parse(target), problem).schedule();
}

}  // namespace

SCHEDULE_TEST(latent, latent_heads, "The latent schedule is right for any number of heads and tokens", "[latent]") {
  for (const Shape shape : {Shape{2, 16, 1, 1, 330}, {1, 128, 1, 2, 200}, {1, 40, 2, 5, 130}, {1, 2, 1, 70, 70}}) {
    for (const char* schedule : {"block_m=64", "block_m=128"})
      check_attention(backend, latent_config(schedule), latent_inputs(latent_config(), shape));
  }
}

SCHEDULE_TEST(latent, latent_invariance, "A latent row has the same bits whether or not its sequence is cut",
              "[latent]") {
  Config config = latent_config();
  config.batch_invariant = true;
  const HostTensors inputs = latent_inputs(config, Shape{1, 2, 1, 1, 4200});
  check_attention(backend, config, inputs);
  const HostTensor wanted = results(backend, config, inputs).at("o");

  // Where there is only one thread block to take the segments, it folds them together itself.
  const RunOptions alone{.multiprocessor_margin = backend.device.info().multiprocessors - 1};
  CHECK(results(backend, config, inputs, alone).at("o").bytes == wanted.bytes);
  config.schedule.block_m = 128;
  CHECK(results(backend, config, inputs).at("o").bytes == wanted.bytes);
}

SCHEDULE_TEST(latent, latent_pages, "The latent schedule reads pages of any size, whatever their unused slots hold",
              "[latent]") {
  for (const auto& [page_size, schedule] : {std::pair{1, ""},
                                            {7, "work-items=off"},
                                            {16, "block_m=64"},
                                            {16, "block_m=128"},
                                            {64, "block_m=64"},
                                            {64, "block_m=128"}}) {
    CAPTURE(page_size, schedule);
    check_attention(backend, latent_config(schedule), paged_inputs(latent_config(), 24, page_size));
  }
}

SCHEDULE_TEST(latent, latent_widths, "The latent schedule takes narrower rows, and f16", "[latent]") {
  for (const auto& [head_dim, head_dim_v] : {std::pair{544, 512}, {520, 392}}) {
    const Config config{.dtype = DType::f16, .head_dim = head_dim, .head_dim_v = head_dim_v};
    check_attention(backend, config, latent_inputs(config, Shape{1, 8, 1, 2, 200}));
  }
}

SCHEDULE_TEST(latent, latent_corrections, "The summers follow references that keep rising", "[latent]") {
  for (const char* schedule : {"splits=1", "splits=3, stages=4, query-in-registers=off"}) {
    HostTensors inputs = latent_inputs(latent_config(), Shape{1, 16, 1, 1, 512});
    // The keys are visited from the last to the first.
    rewrite(inputs.at("k"), [](float value, std::int64_t row) { return value * static_cast<float>(16 - (row >> 5)); });
    inputs["sinks"] = HostTensor::random(DType::f32, {16}, 1);
    check_attention(backend, latent_config(schedule), inputs);
  }
}

SCHEDULE_TEST(latent, latent_long_rows, "A long latent row's sums stay within the range of f16", "[latent]") {
  Config config = latent_config("splits=1");
  config.dtype = DType::f16;
  config.scale = 1e-4F;
  HostTensors inputs = latent_inputs(config, Shape{1, 1, 1, 1, 16500});
  rewrite(inputs.at("k"), [](float value, std::int64_t) { return value + 8; });
  check_attention(backend, config, inputs);
}

SCHEDULE_TEST(latent, latent_parts, "The latent schedule gives the same bits for q in two parts", "[latent]") {
  const HostTensors inputs = paged_inputs(latent_config(), 16, 64);
  check_attention(backend, latent_config(), in_two_parts(latent_config(), inputs));
  CHECK(results(backend, latent_config(), in_two_parts(latent_config(), inputs)).at("o").bytes ==
        results(backend, latent_config(), inputs).at("o").bytes);
}

SCHEDULE_TEST(cooperative, cooperative_parts, "The cooperative schedule takes q in two parts", "[latent]") {
  const Config prefill{.head_dim = 184, .head_dim_v = 128, .mask = {.causal = true}};
  check_attention(backend, prefill, in_two_parts(prefill, random_inputs(prefill, Shape{1, 2, 2, 40, 50})));
  check_attention(backend, latent_config(),
                  in_two_parts(latent_config(), latent_inputs(latent_config(), Shape{1, 4, 1, 1, 70})));
}

TEST_CASE("Queries in two parts are refused where they can't be taken", "[latent]") {
  const ProblemClass problem{.tensors = {{"q_rope", {DType::bf16, Strides::aligned}}}};
  const auto refusal = [&](const Config& config, Pass pass = Pass::forward) {
    return message_of<UsageError>([&] { generate(config, pass, Target::parse("sm_90a"), problem); });
  };
  CHECK_THAT(refusal({.head_dim = 128}), says("with q_rope, q has the head dim of v"));
  CHECK_THAT(refusal({.head_dim = 128, .head_dim_v = 96}), says("must be a multiple of 64"));
  CHECK_THAT(refusal({.head_dim = 192, .head_dim_v = 128}, Pass::backward), says("backward takes no q_rope"));
  CHECK_THAT(refusal({.head_dim = 192, .head_dim_v = 128, .schedule = {.kind = ScheduleKind::specialised}}),
             says("it can't take q in two parts"));
}

TEST_CASE("A plan for a v that is a view of k takes any other too, unless it names the latent schedule", "[latent]") {
  const Device device = Device::open("sim:sm_90a");
  const Config config = latent_config();
  const tools::Workload shared(device, config, latent_inputs(config, Shape{1, 4, 1, 1, 20}));
  const tools::Workload apart(device, config, random_inputs(config, Shape{1, 4, 1, 1, 20}));
  const ProblemClass latent = classify(shared.forward_tensors());
  REQUIRE(latent.values_in_keys);
  REQUIRE_FALSE(classify(apart.forward_tensors()).values_in_keys);
  ForwardTensors square = shared.forward_tensors();
  square.k = square.v;
  CHECK_FALSE(classify(square).values_in_keys);

  ForwardPlan::compile(device, config, classify(apart.forward_tensors())).run(shared.forward_tensors());
  check_results(shared.check());
  ForwardPlan::compile(device, config, latent).run(apart.forward_tensors());
  check_results(apart.check());

  const auto named = ForwardPlan::compile(device, latent_config("kind=latent"), latent);
  ForwardTensors shifted = shared.forward_tensors();
  shifted.v.data = static_cast<const std::byte*>(shifted.v.data) + 128;
  for (const ForwardTensors& other : {apart.forward_tensors(), shifted})
    CHECK_THAT(message_of<UsageError>([&] { named.workspace_size(other); }),
               says("v to be a view of the first columns"));
}

TEST_CASE("A latent call is also known by the stored name that says nothing of its v", "[latent]") {
  const std::vector<detail::Request> serving = detail::serving_requests(
      {latent_config(), Pass::forward, {.decode = {64, 64}, .values_in_keys = true, .large_groups = true}});
  REQUIRE(serving.size() == 3);
  CHECK(stored_name(serving[0]) ==
        "forward bf16 head_dim=576 head_dim_v=512 causal values-in-keys large-groups decode=64/64");
  CHECK(stored_name(serving[2]) == "forward bf16 head_dim=576 head_dim_v=512 causal decode=64/64");
}

TEST_CASE("The latent schedule is the default where it is possible, and otherwise steps aside", "[latent]") {
  const ProblemClass shared{.values_in_keys = true};
  CHECK(default_for(latent_config(), shared).kind == ScheduleKind::latent);
  CHECK(default_for(latent_config(), {.decode = {64, 64}, .values_in_keys = true}).block_m == 64);
  CHECK(default_for(latent_config(), {.decode = {64, 64}, .values_in_keys = true, .large_groups = true}).block_m ==
        128);
  CHECK(default_for(latent_config(), {}).kind != ScheduleKind::latent);
  CHECK(default_for(latent_config(), shared, "sm_80").kind == ScheduleKind::cooperative);
  CHECK(default_for(latent_config("ping-pong=off"), shared).kind == ScheduleKind::specialised);
  CHECK(default_for(latent_config("block_m=16"), shared).kind == ScheduleKind::cooperative);
  Config quantised = latent_config();
  quantised.kv_dtype = DType::e4m3;
  CHECK(default_for(quantised, shared).kind != ScheduleKind::latent);
  CHECK_THAT(message_of<UsageError>([] { default_for(latent_config("kind=latent"), {}); }), says("is a view of"));
  CHECK_THAT(message_of<UsageError>([&] { default_for(latent_config("kind=latent, block_m=256"), shared); }),
             says("takes 64, or 128 for a cluster"));
}

TEST_CASE("The latent schedule assembles with no spills and no serialised wgmmas", "[ptxas]") {
  if (!ptx::find_tool("ptxas")) return skip("ptxas is not installed");
  for (const auto& [pages, schedule] :
       {std::pair{Strides::aligned, ""}, {Strides::aligned, "block_m=128"}, {Strides::any, ""}}) {
    const ProblemClass problem{
        .tensors = {{"cu_seqlens_q", {DType::i32}}, {"seqlens_k", {DType::i32}}, {"page_table", {DType::i32, pages}}},
        .decode = {64, 64},
        .values_in_keys = true};
    for (const KernelResources& kernel :
         generate(latent_config(schedule), Pass::forward, Target::parse("sm_90a"), problem).resources()) {
      CAPTURE(kernel.name, pages, schedule, kernel.warnings);
      CHECK(kernel.spilled_bytes == 0);
      CHECK(kernel.warnings.empty());
    }
  }
}

}  // namespace attnjit::test
