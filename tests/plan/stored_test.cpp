// Tuning, and the files that users keep.
#include <set>
#include <thread>

#include "call/public_call.hpp"
#include "common/workload.hpp"
#include "harness/catch.hpp"
#include "ir/printer.hpp"
#include "schedule/generated.hpp"
#include "stored/stored_program.hpp"
#include "support/system.hpp"
#include "tuning/output_check.hpp"

namespace attnjit::test {

using tools::Shape;

TEST_CASE("The tuner keeps what is set, tries nothing twice, and saves nothing unasked", "[plan]") {
  const Device device = Device::open("sim:sm_90a");
  const Config config{.head_dim = 32, .mask = {.causal = true}, .schedule = {.stages = 3}};
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    const tools::Workload workload(device, config, random_inputs(config, Shape{1, 1, 1, 40, 40}, pass));
    std::set<Schedule> tried;
    const TuneOptions options{.max_trials = 8, .progress = [&](const Trial& trial) {
                                CHECK(trial.failure.empty());
                                CHECK(trial.seconds > 0);
                                CHECK(trial.schedule.stages == 3);
                                CHECK(tried.insert(trial.schedule).second);
                              }};
    const Tuning tuning = pass == Pass::forward ? tune(device, config, workload.forward_tensors(), options)
                                                : tune(device, config, workload.backward_tensors(), options);
    CHECK(tried.size() == 8);
    CHECK(tried.contains(tuning.schedule));
    CHECK(read_tunings().empty());
  }
}

TEST_CASE("The tuner's check notices an output that is unwritten or wrong, but not one that is rounded", "[plan]") {
  std::array<float, 8> memory{};
  memory[1] = 7;
  const ForwardTensors tensors{.o = {&memory[6], DType::f32, {1, 1, 1, 4}, {0, 0, 0, -2}}};
  const detail::Call call(tensors);
  detail::OutputCheck check(Device::open("sim"), call, DType::bf16, nullptr);
  const auto write = [&](float value) { memory[0] = memory[2] = memory[4] = memory[6] = value; };
  write(1);
  check.remember();
  write(1.004F);
  CHECK(check.difference().empty());
  write(1.1F);
  CHECK_THAT(check.difference(), says("its o differs from the default's by 0.1"));
  check.poison();
  CHECK(memory[1] == 7);
  memory[0] = memory[2] = memory[4] = 1;
  CHECK_THAT(check.difference(), says("nan"));
}

TEST_CASE("The tuner's check notices one wrong row among larger ones, and a slip in lse, but not noise", "[plan]") {
  constexpr std::int64_t rows = 1024;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::e4m3}) {
    std::vector<float> o(rows * 32);
    std::vector<float> lse(rows);
    std::vector<float> residual(rows);
    const ForwardTensors tensors{.o = Tensor::contiguous(o.data(), DType::f32, {1, rows, 1, 32}),
                                 .lse = Tensor::contiguous(lse.data(), DType::f32, {1, 1, rows}),
                                 .lse_residual = Tensor::contiguous(residual.data(), DType::f32, {1, 1, rows})};
    const detail::Call call(tensors);
    detail::OutputCheck check(Device::open("sim"), call, dtype, nullptr);
    const auto fill_row = [&](std::int64_t row, float value) { std::fill_n(o.begin() + row * 32, 32, value); };
    for (std::int64_t row = 1; row < rows; ++row) fill_row(row, 1 / static_cast<float>(row));
    check.remember();
    fill_row(0, 1e-6F);
    residual[0] = 1;
    CHECK(check.difference().empty());
    lse[5] = is_fp8(dtype) ? 2e-2F : 5e-4F;
    CHECK_THAT(check.difference(), says("its lse differs"));
    fill_row(rows - 1, 0);
    CHECK_THAT(check.difference(), says("its o differs"));
  }
}

TEST_CASE("Tunings that many save at once are all kept, each once", "[threads]") {
  const TemporaryFolder folder;
  const auto file = folder.path() / "new" / "tuning.json";
  {
    std::vector<std::jthread> threads(16);
    for (int n = 0; n < 16; ++n)
      threads[n] =
          std::jthread([&, n] { save_tuning({"a GPU", "sm_80", std::to_string(n / 2), "", {.warps = 4}}, file); });
  }
  CHECK(read_tunings(file).size() == 8);
}

TEST_CASE("Warming makes each plan once, and reports the one that can't be made", "[threads]") {
  const Device device = Device::open("sim:sm_86");
  const std::size_t before = plans_requested().size();
  std::vector<PlanRequest> requests(6, {{.head_dim = 19}, Pass::forward});
  requests.insert(requests.end(), 6, {{.head_dim = 19, .schedule = {.block_n = 7}}, Pass::backward});
  CHECK_THAT(message_of<UsageError>([&] { warm(device, requests); }), says("block_n is 7"));
  CHECK(plans_requested().size() == before + 1);
}

TEST_CASE("A stored program launches as the original does", "[plan]") {
  const ProblemClass packed{.tensors = {{"cu_seqlens_q", {DType::i32}}, {"bias", {}}}};
  for (const Target target : Target::all()) {
    for (const Pass pass : {Pass::forward, Pass::backward}) {
      const Config config{
          .dtype = DType::f16, .head_dim = 64, .mask_function = "kv % 3 == q % 2", .softcap = 9, .dropout = 0.5F};
      const ir::Program original = detail::Generated({config, pass, packed}, target).program;
      ir::Program restored = detail::restore_program(detail::Json::parse(detail::store_program(original).dump()));
      REQUIRE(restored.kernels.size() == original.kernels.size());
      for (std::size_t n = 0; n < original.kernels.size(); ++n) {
        CHECK(restored.kernels[n].starts_early() == original.kernels[n].starts_early());
        CHECK(restored.kernels[n].shared_bytes() == original.kernels[n].shared_bytes());
        restored.kernels[n].body = original.kernels[n].body;
        restored.kernels[n].buffers = original.kernels[n].buffers;
      }
      restored.target = original.target;
      CHECK(ir::print(restored) == ir::print(original));
    }
  }
}

TEST_CASE("The largest call that the limits allow can be stored and read back", "[plan]") {
  Config config{.head_dim = 32, .score_function = "score", .dropout = 0.5F};
  ProblemClass problem{.tensors = {{"cu_seqlens_q", {DType::i32}},
                                   {"cu_seqlens_k", {DType::i32}},
                                   {"seqlens_k", {DType::i32}},
                                   {"mask", {DType::boolean}},
                                   {"block_mask", {DType::i32}},
                                   {"seed", {DType::i64}},
                                   {"offset", {DType::i64}}}};
  for (const char* name : {"bias", "sinks", "alibi_slopes", "scale"}) problem.tensors[name] = {DType::f32};
  for (const std::string name : {"t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7"}) {
    config.score_function += " + " + name + "[b, h, q, kv]";
    problem.indexed[name] = {DType::f32, 4};
  }
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    for (auto& [name, table] : problem.indexed) table.has_gradient = pass == Pass::backward;
    const ir::Program program = detail::Generated({config, pass, problem}, Target::parse("sm_90a")).program;
    CHECK(detail::restore_program(detail::store_program(program)).kernels.size() == program.kernels.size());
  }
  // Planned work adds kernels and arguments of its own.
  for (auto& [name, table] : problem.indexed) table.has_gradient = false;
  problem.few_queries = true;
  const ir::Program planned = detail::Generated({config, Pass::forward, problem}, Target::parse("sm_90a")).program;
  CHECK(detail::restore_program(detail::store_program(planned)).kernels.size() == planned.kernels.size());
}

TEST_CASE("Where compiling is forbidden, a warm plan for short sequences and one for long serve each other", "[plan]") {
  const Device device = Device::open("sim:sm_80");
  const ProblemClass tiny{.short_keys = 16, .short_queries = 128};
  for (const bool warmed_with_tiny : {false, true}) {
    const Config config{.head_dim = warmed_with_tiny ? 23 : 24};
    warm(device, std::vector<PlanRequest>{{config, Pass::forward, warmed_with_tiny ? tiny : ProblemClass{}}});
    allow_compiling(false);
    CHECK_NOTHROW(ForwardPlan::compile(device, config, warmed_with_tiny ? ProblemClass{} : tiny));
    CHECK_THROWS_AS(ForwardPlan::compile(device, {.head_dim = 19}, tiny), UsageError);
    allow_compiling(true);
  }
}

TEST_CASE("Where compiling is forbidden, a warm plan also serves calls that differ only in having few queries",
          "[plan]") {
  const Device device = Device::open("sim:sm_80");
  for (const bool warmed_with_few : {false, true}) {
    const Config config{.head_dim = warmed_with_few ? 21 : 22};
    warm(device, std::vector<PlanRequest>{{config, Pass::forward, {.few_queries = warmed_with_few}}});
    allow_compiling(false);
    CHECK_NOTHROW(ForwardPlan::compile(device, config, {.few_queries = !warmed_with_few}));
    CHECK_THROWS_AS(ForwardPlan::compile(device, config, {.length = Length::short_rows}), UsageError);
    allow_compiling(true);
  }
}

}  // namespace attnjit::test
