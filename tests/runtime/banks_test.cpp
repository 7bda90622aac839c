#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"
#include "runtime/sim/device.hpp"

namespace attnjit::test {
namespace {

// Returns the cycles that one read needs and those that conflicts add, with `stride` bytes from lane to lane.
std::pair<std::int64_t, std::int64_t> cost(std::string_view target, int bytes, int stride) {
  const TestKernel kernel{1, counting(4096), 256, [&](const Rig& rig) {
                            rig.store_all(rig.builder.load_shared(rig.stage_input(16384) + rig.builder.lane() * stride,
                                                                  ir::Type::i32, bytes));
                          }};
  const auto device = sim::open_device(Target::parse(target));
  kernel.run(*device);
  const BankCycles cycles = device->take_bank_cycles().at("test");
  CHECK(cycles.writes.conflicts == 0);
  CHECK(device->take_bank_cycles().empty());
  return {cycles.reads.needed, cycles.reads.conflicts};
}

void check_no_conflicts(std::string_view target, const Config& config, Pass pass) {
  const Device device = Device::open("sim", {.target = Target::parse(target)});
  device.take_bank_cycles();
  const tools::Workload workload(device, config, random_inputs(config, tools::Shape{1, 1, 1, 70, 130}, pass));
  workload.launch();
  check_results(workload.check());
  const std::map<std::string, BankCycles> kernels = device.take_bank_cycles();
  CHECK(kernels.at(pass == Pass::forward ? "attnjit_forward" : "attnjit_backward_keys").reads.needed > 0);
  for (const auto& [kernel, cycles] : kernels) {
    INFO(target << ' ' << kernel << ' ' << config.head_dim);
    CHECK(cycles.reads.conflicts == 0);
  }
}

}  // namespace

TEST_CASE("Bank conflicts are counted as each target's banks serve the lanes", "[runtime]") {
  using Cost = std::pair<std::int64_t, std::int64_t>;
  CHECK(cost("sm_80", 4, 4) == Cost{1, 0});
  CHECK(cost("sm_80", 4, 0) == Cost{1, 0});
  CHECK(cost("sm_80", 4, 8) == Cost{1, 1});
  CHECK(cost("sm_80", 4, 128) == Cost{1, 31});
  CHECK(cost("sm_80", 16, 16) == Cost{4, 0});
  CHECK(cost("gfx942", 16, 16) == Cost{8, 0});
  CHECK(cost("gfx942", 8, 128) == Cost{4, 60});
  CHECK(cost("gfx950", 16, 16) == Cost{4, 0});
  CHECK(cost("gfx950", 8, 128) == Cost{2, 30});
}

TEST_CASE("No default kernel's reads have bank conflicts at the usual head dims", "[attention]") {
  const char* target = GENERATE("sm_75", "sm_80", "sm_90a", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201");
  const Config config{.dtype = DType::f16,
                      .head_dim = GENERATE(64, 128, 256),
                      .mask = {.causal = true},
                      .deterministic = GENERATE(false, true)};
  check_no_conflicts(target, config, Pass::backward);
}

TEST_CASE("No read in fp8 or float32 has bank conflicts on AMD's GPUs", "[attention]") {
  const int head_dim = GENERATE(64, 128, 256);
  for (const auto& [target, fp8] :
       {std::pair{"gfx942", DType::e4m3fnuz}, {"gfx950", DType::e4m3}, {"gfx1201", DType::e4m3}}) {
    check_no_conflicts(target, {.dtype = fp8, .head_dim = head_dim}, Pass::forward);
    check_no_conflicts(target, {.kv_dtype = fp8, .head_dim = head_dim}, Pass::forward);
  }
  check_no_conflicts("gfx942", {.dtype = DType::f32, .head_dim = head_dim}, Pass::backward);
}

}  // namespace attnjit::test
