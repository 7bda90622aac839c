// What random combinations of features are unlikely to show.
#include <cmath>
#include <cstring>
#include <numeric>

#include "examples/graph.hpp"
#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

void poison_rows(HostTensors& inputs, std::initializer_list<const char*> names,
                 const std::function<bool(std::int64_t)>& chosen) {
  for (const char* name : names)
    rewrite(inputs[name], [&](float value, std::int64_t row) { return chosen(row) ? NAN : value; });
}

// With equal scores and v the identity, o shows which weights are kept.
std::vector<bool> dropout_mask(const Backend& backend, Config config, const RunOptions& options,
                               std::int64_t queries = 256) {
  config.scale = 0;
  HostTensors inputs = random_inputs(config, Shape{1, 1, 1, queries, config.head_dim});
  for (std::int64_t n = 0; n < inputs["v"].size(); ++n) inputs["v"].set(n, n % (config.head_dim + 1) == 0 ? 1 : 0);
  const HostTensor o = results(backend, config, inputs, options).at("o");
  std::vector<bool> kept(o.size());
  for (std::int64_t n = 0; n < o.size(); ++n) kept[n] = o.get(n) != 0;
  return kept;
}

double share_equal(const std::vector<bool>& a, const std::vector<bool>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus{}, std::equal_to{}) /
         static_cast<double>(a.size());
}

}  // namespace

BACKEND_TEST(hidden_blocks, "Blocks that a window or a chunk hides are never loaded", "[variants]") {
  for (const Mask mask : {Mask{.causal = true, .window = {.left = 100}}, Mask{.chunk = 768}}) {
    const Config config{.head_dim = 64, .mask = mask};
    HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 64, 1536}, Pass::backward);
    // A NaN in V would get through a weight of zero.
    poison_rows(inputs, {"v"}, [](std::int64_t row) { return row < 768; });
    for (const auto& [name, tensor] : results(backend, config, inputs)) {
      INFO(name);
      CHECK(non_finite(tensor) == 0);
    }
  }
}

BACKEND_TEST(unused_rows, "Rows outside every sequence may hold NaN, and get zeros", "[variants]") {
  for (const bool deterministic : {false, true}) {
    const Config config{.head_dim = 64, .mask = {.causal = true}, .deterministic = deterministic};
    HostTensors inputs = random_inputs(config, Shape{2, 2, 1, 150, 300}, Pass::backward);
    inputs["seqlens_k"] = tensor_of(DType::i64, {131, 7});
    poison_rows(inputs, {"k", "v"}, [](std::int64_t row) { return row >= 131; });
    check_attention(backend, config, inputs);

    inputs = random_inputs(config, Shape{1, 2, 1, 400, 400}, Pass::backward);
    for (const char* boundaries : {"cu_seqlens_q", "cu_seqlens_k"}) pack(inputs, boundaries, {5, 5, 170, 201});
    inputs["sinks"] = tensor_of(DType::f32, {1, 2});
    poison_rows(inputs, {"q", "k", "v", "do"}, [](std::int64_t row) { return row < 5 || row >= 201; });
    check_attention(backend, config, inputs);
  }
}

BACKEND_TEST(query_sinks, "Each query's own sink takes its share of the row, and gets a gradient", "[variants]") {
  const Config config{.head_dim = 32, .mask = {.causal = true}};
  HostTensors inputs = random_inputs(config, Shape{2, 2, 1, 70, 50}, Pass::backward);
  inputs["query_sinks"] = HostTensor::random(DType::f32, {2, 2, 70}, 1);
  check_attention(backend, config, inputs);

  pack(inputs, "cu_seqlens_q", {3, 60, 131});
  inputs["query_sinks"] = HostTensor::random(DType::f32, {2, 140}, 2);
  inputs["sinks"] = tensor_of(DType::f32, {1, -1});
  check_attention(backend, config, inputs);
}

BACKEND_TEST(one_side_packed, "One side may be packed and the other dense, in any order of work", "[variants]") {
  for (const char* boundaries : {"cu_seqlens_q", "cu_seqlens_k"}) {
    const Config config{.head_dim = 32, .mask = {.window = {.left = 90}}};
    HostTensors inputs = random_inputs(config, Shape{2, 2, 1, 200, 200}, Pass::backward);
    pack(inputs, boundaries, {0, 250, 390});
    check_attention(backend, config, inputs);
  }
}

BACKEND_TEST(wild_lengths, "Lengths out of range touch nothing outside the tensors", "[variants]") {
  const Config config{.head_dim = 32, .mask = {.causal = true}};
  for (const std::vector<float>& wild :
       {std::vector<float>{-5, 2e9F, -2e9F, 1000}, {0, 300, 0, 300}, {300, 200, 100, 0}}) {
    HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 300, 300}, Pass::backward);
    for (const char* boundaries : {"cu_seqlens_q", "cu_seqlens_k"}) pack(inputs, boundaries, wild);
    inputs["seqlens_k"] = tensor_of(DType::i32, {-1, 2e9F, 100});
    inputs["bias"] = HostTensor::random(config.dtype, {8, 8}, 1);
    inputs["sinks"] = tensor_of(DType::f32, {1, 2});
    CHECK_NOTHROW(results(backend, config, inputs));
  }
  HostTensors inputs = random_inputs(config, Shape{3, 1, 1, 20, 100}, Pass::backward);
  inputs["seqlens_k"] = tensor_of(DType::i32, {-1, 2e9F, 101});
  check_attention(backend, config, inputs);
}

BACKEND_TEST(extreme_logits, "A finite bias is no mask, and a sink may dwarf the keys or vanish", "[variants]") {
  const Config config{.head_dim = 32};
  HostTensors inputs = random_inputs(config, Shape{1, 3, 1, 3, 200});
  rewrite(inputs["q"], [](float, std::int64_t) { return 0.0F; });
  inputs["bias"] = tensor_of(DType::f32, {-3.4e38F, -INFINITY, 1e30F});
  inputs["bias"].shape = {3, 1};
  check_attention(backend, config, inputs);
  inputs["sinks"] = tensor_of(DType::f32, {-INFINITY, 500, -500});
  check_attention(backend, config, inputs);
}

BACKEND_TEST(long_float_rows, "Float32 sums don't drift along a long row", "[variants]") {
  const Config config{.dtype = DType::f32, .head_dim = 32};
  HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 16, backend.device.info().simulated ? 1024 : 65536});
  rewrite(inputs["v"], [](float noise, std::int64_t) { return 3 + noise; });
  if (backend.kind == ScheduleKind::cooperative) return check_attention(backend, config, inputs);
  CHECK_THAT(message_of<UsageError>([&] { results(backend, config, inputs); }), says("floats"));
}

BACKEND_TEST(dropout_masks, "Dropout's mask depends on the seed and the offset, and on no tile or target",
             "[variants]") {
  const Config config{.head_dim = 128, .dropout = 0.1F};
  const RunOptions options{.seed = 0x123456789abcdef, .offset = 1ULL << 40};
  const std::vector<bool> mask = dropout_mask(backend, config, options);
  CHECK(std::abs(share_equal(mask, std::vector(mask.size(), true)) - 0.9) < 0.006);
  const Config small_tiles{.head_dim = 128, .dropout = 0.1F, .schedule = {.block_m = 16, .block_n = 48}};
  CHECK(share_equal(dropout_mask({Device::open("sim:gfx90a"), ScheduleKind::cooperative}, small_tiles, options, 100),
                    mask) == 1);
  // Two independent masks agree on 0.9² + 0.1² of their elements.
  for (const RunOptions& other :
       {RunOptions{.seed = options.seed + 1, .offset = options.offset}, RunOptions{.seed = options.seed}}) {
    CHECK(std::abs(share_equal(dropout_mask(backend, config, other), mask) - 0.82) < 0.008);
  }
  for (const int distance : {1, 8, 128, 8 * 128}) {
    CHECK(std::abs(share_equal({mask.begin() + distance, mask.end()}, mask) - 0.82) < 0.008);
  }
}

BACKEND_TEST(dropout_replays, "Each replay of a graph gets a new mask, the same in both passes", "[variants]") {
  const Config config = backend.configure({.head_dim = 64, .dropout = 0.5F});
  HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 70, 90}, Pass::backward);
  inputs["seed"] = tensor_of(DType::i64, {11});
  inputs["offset"] = tensor_of(DType::i64, {0});
  const tools::Workload workload(backend.device, config, inputs);
  const ForwardPlan first = ForwardPlan::compile(backend.device, config, classify(workload.forward_tensors()));
  const BackwardPlan second = BackwardPlan::compile(backend.device, config, classify(workload.backward_tensors()));
  const Buffer memory = backend.device.allocate(second.workspace_size(workload.backward_tensors()));
  const example::Graph graph(backend.device, [&](Stream stream) {
    first.run(workload.forward_tensors(), {.stream = stream, .offset = 4});
    second.run(workload.backward_tensors(),
               {.stream = stream, .workspace = {memory.data(), memory.size()}, .offset = 4});
  });

  std::vector<std::vector<std::byte>> outputs;
  for (const std::int64_t offset : {100, 200}) {
    backend.device.upload(const_cast<void*>(workload.forward_tensors().extras.offset.data), &offset, sizeof offset);
    graph.replay();
    HostTensors all = workload.outputs();
    all.insert({{"q", inputs["q"]}, {"k", inputs["k"]}, {"v", inputs["v"]}, {"do", inputs["do"]}});
    const RunOptions on_host{.seed = 11, .offset = static_cast<std::uint64_t>(offset + 4)};
    for (const auto compare : {tools::compare_forward, tools::compare_backward}) {
      check_results(compare(config, host_call(config, all, tools::TensorLayout::bshd), tools::default_effort, on_host));
    }
    outputs.push_back(all["o"].bytes);
  }
  const bool differ = outputs[0] != outputs[1];
  CHECK(differ);
}

TEST_CASE("A feature that is off leaves no trace in the code", "[variants]") {
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    const std::string code =
        generate({.head_dim = 64, .schedule = {.switches = {{"dynamic-order", false}}}}, pass, Target::parse("sm_90a"))
            .ir();
    for (const char* trace : {"tanh", "dropout", "to_float", "fetch_increment", "window", "seqlens", "bias_", "sink"}) {
      CHECK_THAT(code, !says(trace));
    }
  }
}

TEST_CASE("A plan refuses other extras than it was made for, and a gradient that it can't keep deterministic",
          "[variants]") {
  const Device device = Device::open("sim:sm_80");
  Config config{.head_dim = 32};
  HostTensors inputs = random_inputs(config, Shape{2, 1, 1, 5, 6}, Pass::backward);
  inputs["bias"] = HostTensor::random(DType::f32, {1, 6}, 1);
  const tools::Workload workload(device, config, inputs);
  ForwardTensors tensors = workload.forward_tensors();
  const ForwardPlan plan = ForwardPlan::compile(device, config, classify(tensors));
  const auto refusal = [&](const ForwardPlan& chosen) { return message_of<UsageError>([&] { chosen.run(tensors); }); };
  CHECK_THAT(refusal(ForwardPlan::compile(device, config)), says("made without bias"));
  tensors.extras.bias.shape = {5, 6};
  CHECK_THAT(refusal(plan), says("unlike the one"));
  tensors.extras.bias = {};
  CHECK_THAT(refusal(plan), says("made with bias"));
  config.deterministic = true;
  CHECK_THAT(message_of<UsageError>([&] { backward(device, config, workload.backward_tensors()); }),
             says("expand the bias to [2, 1, 5, 6]"));
}

}  // namespace attnjit::test
