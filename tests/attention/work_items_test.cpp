// Work items that the device plans, whole groups of heads in a tile, and batch invariance across any cut of a prompt.
#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

struct Lengths {
  int queries;
  int keys;
};

// Packs the queries of these sequences. Each sequence reads the start of one shared pool, in pages of `page_size`.
HostTensors batch_of(const Config& config, const std::vector<Lengths>& sequences, int heads, int page_size = 16) {
  std::vector<float> boundaries{0};
  std::vector<float> lengths;
  for (const auto& [queries, keys] : sequences) {
    boundaries.push_back(boundaries.back() + static_cast<float>(queries));
    lengths.push_back(static_cast<float>(keys));
  }
  const std::int64_t pages = std::ranges::max(sequences, {}, &Lengths::keys).keys / page_size + 1;
  HostTensors inputs =
      random_inputs(config, Shape{1, heads, 1, static_cast<int>(boundaries.back()), pages * page_size});
  pack(inputs, "cu_seqlens_q", boundaries);
  for (const char* name : {"k", "v"}) inputs[name].shape = {pages, page_size, 1, config.head_dim};
  inputs["seqlens_k"] = tensor_of(DType::i32, lengths);
  HostTensor& table = inputs["page_table"] = HostTensor(DType::i32, {std::ssize(sequences), pages});
  for (std::int64_t n = 0; n < table.size(); ++n) table.set(n, static_cast<float>(n % pages));
  return inputs;
}

// Returns the bytes of some consecutive queries of a packed tensor.
std::vector<std::byte> rows_of(const HostTensor& tensor, std::int64_t first, std::int64_t count) {
  const std::int64_t bytes = std::ssize(tensor.bytes) / tensor.shape[0];
  return {tensor.bytes.begin() + first * bytes, tensor.bytes.begin() + (first + count) * bytes};
}

}  // namespace

BACKEND_TEST(skewed, "One long sequence among short ones is cut and combined, and counts its sinks once", "[serving]") {
  for (const int queries : {1, 50}) {
    const Config config{.head_dim = 32, .mask = {.causal = true}, .schedule = {.switches = {{"work-items", true}}}};
    HostTensors inputs = batch_of(config, {{1, 40}, {0, 9}, {queries, 2500}, {3, 0}, {2, 1300}, {30, 31}}, 3);
    inputs["sinks"] = HostTensor::random(DType::f32, {3}, 1);
    check_attention(backend, config, inputs);
  }
}

BACKEND_TEST(many_items, "The plan finds each of more sequences than the planner has threads", "[serving]") {
  const Config config{.head_dim = 32, .schedule = {.block_n = 32, .switches = {{"work-items", true}}}};
  std::vector<Lengths> sequences(1100, {0, 5});
  for (const int n : {0, 31, 32, 255, 256, 700, 1023, 1024, 1099})
    sequences[n] = {1 + n % 3, n == 700 ? 900 : 20 + n % 50};
  check_attention(backend, config, batch_of(config, sequences, 2));
}

BACKEND_TEST(groups, "Groups of any size are packed into tiles, which may start among one query's heads", "[serving]") {
  for (const int group : {5, 7, 130}) {
    CAPTURE(group);
    const Config config{.head_dim = 32,
                        .mask = {.causal = true, .window = {.left = 70}},
                        .mask_function = group == 7 ? "q - kv < 10 * h + 1" : "",
                        .score_function = "score + 0.1 * h * (kv % 2)",
                        .schedule = {.block_h = 0}};
    check_attention(backend, config, Shape{1, 2 * group, 2, 300 / group, 200});
  }
}

BACKEND_TEST(masked_groups, "Heads that share a tile each get their own plane of a mask", "[serving]") {
  const Config config{.head_dim = 32, .schedule = {.block_h = 4}};
  HostTensors inputs = random_inputs(config, Shape{1, 12, 2, 3, 400});
  // Each head sees 64 keys that no other does, so the tile must visit the blocks of all its heads.
  HostTensor& mask = inputs["mask"] = HostTensor(DType::boolean, {12, 1, 400});
  for (int n = 0; n < 12 * 400; ++n) mask.set(n, n % 400 / 64 == n / 400 % 6 ? 1 : 0);
  check_attention(backend, config, inputs);
}

BACKEND_TEST(widened_pages, "An fp8 cache is widened from pages of any size", "[serving]") {
  for (const int page_size : {3, 16}) {
    const Config config{.kv_dtype = DType::e4m3, .head_dim = 64, .mask = {.causal = true}};
    check_attention(backend, config, batch_of(config, {{70, 400}, {1, 700}}, 2, page_size));
  }
}

BACKEND_TEST(cut_prompts, "In batch-invariant mode a row has the same bits in a prefill, a chunk and a decode",
             "[serving]") {
  constexpr int keys = 4120;
  constexpr int queries = 40;
  for (const int variant : {0, 1, 2}) {
    CAPTURE(variant);
    const Config config{.dtype = variant == 2 ? DType::e4m3 : DType::bf16,
                        .head_dim = 32,
                        .mask = {.causal = true, .window = {.left = variant == 1 ? 2060 : -1}},
                        .mask_function = variant == 2 ? "kv % 512 < 100" : "",
                        .scale = 1,
                        .batch_invariant = true};
    const auto inputs_of = [&](const std::vector<Lengths>& sequences) {
      HostTensors inputs = batch_of(config, sequences, 2);
      if (variant == 1) inputs["sinks"] = HostTensor::random(DType::f32, {2}, 1);
      return inputs;
    };
    // Among many others the prompt's tile takes all its segments itself, and alone it is cut into them.
    std::vector<Lengths> crowd(backend.device.info().multiprocessors * (backend.device.info().simulated ? 1 : 4),
                               {1, keys});
    crowd[0] = {queries, keys};
    const HostTensors whole = inputs_of(crowd);
    const HostTensor wanted = results(backend, config, whole).at("o");
    for (const auto& [first, count] : {std::pair{0, queries}, {3, 11}, {15, 1}, {16, 1}, {queries - 1, 1}}) {
      CAPTURE(first, count);
      HostTensors part = inputs_of({{count, keys - queries + first + count}, {0, keys}});
      part["q"].bytes = rows_of(whole.at("q"), first, count);
      CHECK(results(backend, config, part).at("o").bytes == rows_of(wanted, first, count));
      if (backend.kind == ScheduleKind::cooperative && count == 1) {
        Config small = config;
        const Target target = backend.device.info().target;
        const ProblemClass problem = classify(tools::Workload(backend.device, config, part).forward_tensors());
        const Schedule usual = generate(backend.configure(config), Pass::forward, target, problem).schedule();
        small.schedule = {.block_m = 16, .block_n = usual.block_n, .warps = 1};
        CHECK(results(backend, small, part).at("o").bytes == rows_of(wanted, first, count));
      }
      if (count == queries) check_attention(backend, config, part);
    }
  }
}

TEST_CASE("A dense call with few queries splits its keys, and its plan still runs without a workspace", "[serving]") {
  const Device device = Device::open("sim:sm_90a");
  const Config config{.head_dim = 32, .mask = {.causal = true}};
  const tools::Workload workload(device, config, random_inputs(config, Shape{1, 4, 1, 17, 3000}));
  const ProblemClass problem = classify(workload.forward_tensors());
  CHECK(problem.few_queries);
  const auto plan = ForwardPlan::compile(device, config, problem);
  CHECK(plan.schedule().block_h == 0);
  CHECK(plan.workspace_size(workload.forward_tensors()) > 0);
  plan.run(workload.forward_tensors());
  check_results(workload.check());
}

BACKEND_TEST(many_cut_rows, "A cut sequence with more rows than the combining kernel has lanes for is right",
             "[serving]") {
  const Config config{.head_dim = 120, .schedule = {.switches = {{"work-items", true}}}};
  check_attention(backend, config, batch_of(config, {{1, 9}, {32, 1500}}, 4));
}

TEST_CASE("Batch-invariant calls have the same blocks of keys, whether they are dense or in pages of any size",
          "[serving]") {
  for (const int head_dim : {64, 96, 128}) {
    for (const TensorClasses& extras : {TensorClasses{}, {{"bias", {DType::bf16, Strides::aligned}}}}) {
      const auto block_n = [&](const ProblemClass& problem) {
        return generate({.head_dim = head_dim, .batch_invariant = true}, Pass::forward, Target::parse("sm_90a"),
                        problem)
            .schedule()
            .block_n;
      };
      for (const Strides pages : {Strides::aligned, Strides::any}) {
        ProblemClass paged{.length = Length::short_rows, .tensors = extras, .decode = {4, 16}};
        paged.tensors["page_table"] = {DType::i32, pages};
        CHECK(block_n(paged) == block_n({.tensors = extras}));
      }
    }
  }
}

TEST_CASE("Paged batches with lengths are planned by default on every target", "[serving]") {
  const TensorClass integers{DType::i32, Strides::aligned};
  const ProblemClass paged{.tensors = {{"page_table", integers}, {"seqlens_k", integers}, {"cu_seqlens_q", integers}}};
  for (const Target target : Target::all()) {
    for (const int head_dim : {64, 128, 256}) {
      CAPTURE(target.name(), head_dim);
      CHECK(generate({.dtype = DType::f16, .head_dim = head_dim}, Pass::forward, target, paged)
                .schedule()
                .switches.at("work-items"));
    }
  }
}

TEST_CASE("A schedule with no kind gets the cooperative kernel if only that has its tiles", "[serving]") {
  const Config config{.head_dim = 64, .batch_invariant = true, .schedule = {.block_m = 16, .block_h = 4, .splits = 8}};
  CHECK(generate(config, Pass::forward, Target::parse("sm_90a")).schedule().kind == ScheduleKind::cooperative);
}

}  // namespace attnjit::test
