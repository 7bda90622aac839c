// The ways in which the fused backward gets dQ out without clearing or converting sums, and its parts of the queries.
#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensors;
using tools::Shape;

const auto masks = std::to_array<Mask>({{},
                                        {.causal = true},
                                        {.causal = true, .align = Align::top_left},
                                        {.causal = true, .window = {.left = 5}},
                                        {.align = Align::top_left, .window = {40, 70}},
                                        {.window = {.right = 3}},
                                        {.chunk = 100}});

}  // namespace

SCHEDULE_TEST(specialised, ordered_masks, "Ordered sums reach every row of dq, whichever tiles see it", "[backward]") {
  for (const Mask& mask : masks) {
    for (const auto& [queries, keys] : {std::pair{450, 130}, {70, 400}, {390, 390}}) {
      Config config{.head_dim = 16, .mask = mask, .deterministic = keys != 400};
      config.schedule = {.block_m = 64, .switches = {{"ordered-sums", true}}};
      HostTensors inputs = random_inputs(config, Shape{2, 2, 1, queries, keys}, Pass::backward);
      inputs["seqlens_k"] = tensor_of(DType::i32, {400, queries == keys ? 0.0F : 129.0F});
      if (queries == 450) inputs["seqlens_q"] = tensor_of(DType::i32, {100, 450});
      check_attention(backend, config, inputs);
    }
  }
}

TEST_CASE("Ordered sums finish on any number of multiprocessors", "[backward]") {
  for (const int multiprocessors : {1, 2, 23}) {
    const Backend backend{Device::open("sim:sm_90a", {.multiprocessors = multiprocessors}), ScheduleKind::specialised};
    const Config config{.head_dim = 16, .mask = {.causal = true}, .deterministic = true};
    HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 700, 700}, Pass::backward);
    check_attention(backend, config, inputs);
    for (const char* side : {"cu_seqlens_q", "cu_seqlens_k"}) pack(inputs, side, {3, 420, 420, 690});
    check_attention(backend, config, inputs);
  }
}

TEST_CASE("Ordered sums are refused for a mask whose tiles may not be consecutive", "[backward]") {
  const Config config{
      .head_dim = 64, .mask_function = "kv < 9 || kv == q", .schedule = {.switches = {{"ordered-sums", true}}}};
  CHECK_THAT(message_of<UsageError>([&] { generate(config, Pass::backward, Target::parse("sm_90a")); }),
             says("only the built-in masks"));
}

SCHEDULE_TEST(cooperative, single_tile, "The pass for a single tile is right with few keys, and with many",
              "[backward]") {
  for (const Mask& mask : {masks[0], masks[3], masks[4]}) {
    for (const auto& [queries, keys] : {std::pair{16, 16}, {90, 7}, {5, 49}, {40, 0}, {70, 150}}) {
      Config config{.head_dim = keys == 7 ? 128 : 32, .mask = mask};
      if (keys == 150) config.schedule.switches["single-tile"] = true;
      HostTensors inputs = random_inputs(config, Shape{2, 2, 1, queries, keys}, Pass::backward);
      inputs["sinks"] = tensor_of(DType::f32, {1, -1});
      if (mask.causal) inputs["mask"] = tools::HostTensor::random(DType::boolean, {2, 1, 1, keys}, 3);
      check_attention(backend, config, inputs);
    }
  }
}

TEST_CASE("A call with a single tile of keys needs no sums of dQ", "[backward]") {
  const Device device = Device::open("sim:sm_90a", {.multiprocessors = 1});
  for (const auto& [keys, most_bytes] : {std::pair{49, 0}, {128, 20 * 128 * 8}}) {
    const Config config{.head_dim = 32};
    const tools::Workload workload(device, config, random_inputs(config, Shape{4, 2, 2, keys, keys}, Pass::backward));
    const BackwardTensors& tensors = workload.backward_tensors();
    CHECK(std::cmp_less_equal(BackwardPlan::compile(device, config, classify(tensors)).workspace_size(tensors),
                              most_bytes));
  }
}

BACKEND_TEST(query_parts, "Few keys under many queries are summed right in parts", "[backward]") {
  for (const bool split : {false, true}) {
    Config config{.head_dim = 40,
                  .mask = {.causal = split, .align = Align::top_left},
                  .schedule = {.switches = {{"split", split}}}};
    check_attention(backend, config, Shape{1, 1, 1, 2100, 140}, Pass::backward);
    config.mask_function = "q % 500 < 200 || kv == 3";
    check_attention(backend, config, Shape{1, 2, 1, 1500, 77}, Pass::backward);
  }
  check_attention(backend, {.head_dim = 16}, Shape{1, 1, 1, 1500, 20}, Pass::backward);
}

}  // namespace attnjit::test
