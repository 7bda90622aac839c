// Each test plants one bug in a kernel that is otherwise right, and expects the simulator to name it.
#include "attnjit/error.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"
#include "ir/fragments.hpp"

namespace attnjit::test {
namespace {

using ir::Queue;
using ir::SharedAddress;
using ir::Type;
using ir::Value;

// A kernel is a series of steps, and a test leaves one out.
class Steps {
 public:
  explicit Steps(std::string_view omitted) : omitted_(omitted) {}

  void operator()(std::string_view name, const ir::Body& step) const {
    if (name != omitted_) step();
  }

 private:
  std::string_view omitted_;
};

using Kernel = void (*)(const Rig&, const Steps&);

std::string outcome(Kernel kernel, std::string_view omitted = "") {
  const TestKernel test{4, small_numbers(2048, DType::bf16), 2048,
                        [&](const Rig& rig) { kernel(rig, Steps(omitted)); }};
  return message_of<DeviceError>([&] { test.simulate(); });
}

const std::string clean = "(nothing was thrown)";

// Each thread copies a chunk and reads one that another warp copied, and then does both again.
void exchange(const Rig& rig, const Steps& step) {
  ir::Builder& builder = rig.builder;
  const SharedAddress buffer = builder.shared_buffer("tile", 2048, 16);
  const Value thread = builder.thread_index();
  builder.comment("Exchange");
  for (int round = 0; round < 2; ++round) {
    step("copy", [&] { builder.copy_async(buffer + thread * 16, rig.in + thread * 16); });
    builder.commit(Queue::copies);
    step("wait", [&] { builder.wait(Queue::copies, 0); });
    step("barrier after writing", [&] { builder.sync_block(); });
    rig.store(round, builder.load_shared(buffer + thread % 32 * 16, Type::i32, 4)[0]);
    step("barrier after reading", [&] { builder.sync_block(); });
  }
}

void warpgroup_product(const Rig& rig, const Steps& step) {
  ir::Builder& builder = rig.builder;
  const SharedAddress buffer = builder.shared_buffer("operands", 2048, 1024);
  builder.store_shared(buffer + builder.thread_index() * 16, {0, 0, 0, 0});
  step("proxy fence", [&] { builder.proxy_fence(); });
  builder.sync_block();
  const std::uint64_t bits = ir::MatrixDescriptor{.group_bytes = 256, .row_bytes = 32}.encode();
  const Value descriptor = concatenate(buffer.address / 16, static_cast<int>(bits >> 32));
  std::vector<ir::Variable> sums;
  while (sums.size() < 4) sums.emplace_back(builder, Value(0.0F));
  step("wgmma fence", [&] { builder.wgmma_fence(); });
  builder.wgmma(sums, {descriptor}, descriptor, true, {.dtype = DType::bf16});
  builder.commit(Queue::matmuls);
  step("wait", [&] { builder.wait(Queue::matmuls, 0); });
  rig.store(0, sums[0]);
}

// Warp 0 loads a tile twice, and all warps read it each time.
void pipeline(const Rig& rig, const Steps& step) {
  ir::Builder& builder = rig.builder;
  const Value map = builder.tensor_map("map", {rig.program.input("in"), {64, 8, 1, 1}, {128, 0, 0}, {64, 8, 1, 1}});
  const SharedAddress tile = builder.shared_buffer("tile", 1024, 1024);
  const SharedAddress full = builder.shared_buffer("barriers", 16, 8);
  const SharedAddress empty = full + 8;
  builder.in_lanes(builder.thread_index() == 0, [&] {
    builder.mbarrier_init(full, 1);
    builder.mbarrier_init(empty, 4);
  });
  step("barrier after init", [&] { builder.sync_block(); });
  for (int round = 0; round < 2; ++round) {
    builder.in_lanes(builder.thread_index() == 0, [&] {
      step("wait until empty", [&] { builder.mbarrier_wait(empty, round ^ 1); });
      builder.mbarrier_expect(full, 1024);
      builder.tensor_load(tile, map, {0, 0, 0, 0}, full);
    });
    step("wait until full", [&] { builder.mbarrier_wait(full, round); });
    rig.store(round, builder.load_shared(tile, Type::i32, 4)[0]);
    step("release", [&] { builder.mbarrier_arrive(empty, builder.lane() == 0); });
  }
}

void tensor_store(const Rig& rig, const Steps& step) {
  ir::Builder& builder = rig.builder;
  const Value map = builder.tensor_map("map", {rig.program.input("out"), {64, 8, 1, 1}, {128, 0, 0}, {64, 8, 1, 1}});
  const SharedAddress tile = rig.stage_input(1024);
  builder.in_lanes(builder.thread_index() == 0, [&] {
    builder.tensor_store(tile, map, {0, 0, 0, 0});
    builder.commit(Queue::tensor_stores);
    step("wait", [&] { builder.wait(Queue::tensor_stores, 0); });
  });
}

}  // namespace

TEST_CASE("Kernels with no bug are not reported", "[runtime]") {
  for (const Kernel kernel : {exchange, warpgroup_product, pipeline, tensor_store}) CHECK(outcome(kernel) == clean);
}

TEST_CASE("A missing barrier is reported, even if the warps happened to run in a safe order", "[runtime]") {
  CHECK_THAT(outcome(exchange, "barrier after writing"),
             says("race: reads offset 0 of shared buffer 'tile', which warp 0 wrote") && says("load_shared") &&
                 says("under \"Exchange\""));
  CHECK_THAT(outcome(exchange, "barrier after reading"), says("race: writes") && says("copy_async"));
  CHECK_THAT(outcome(pipeline, "barrier after init"), says("since its initialisation"));
  CHECK_THAT(outcome(pipeline, "wait until empty"), says("race") || says("deadlock"));
}

TEST_CASE("A missing wait is reported", "[runtime]") {
  CHECK_THAT(outcome(exchange, "wait"), says("missing wait: reads") && says("still in flight"));
  CHECK_THAT(outcome(pipeline, "wait until full"), says("'tile'") && says("load_shared"));
  CHECK_THAT(outcome(warpgroup_product, "wait"), says("missing wait: reads a result"));
  CHECK_THAT(outcome(tensor_store, "wait"), says("missing wait: a TMA store"));
}

TEST_CASE("A missing fence is reported", "[runtime]") {
  CHECK_THAT(outcome(warpgroup_product, "proxy fence"), says("missing proxy fence") && says("wgmma"));
  CHECK_THAT(outcome(warpgroup_product, "wgmma fence"), says("missing wgmma fence"));
}

TEST_CASE("A read of unwritten shared memory is reported", "[runtime]") {
  CHECK_THAT(outcome(exchange, "copy"), says("unwritten memory") && says("'tile'"));
}

TEST_CASE("A deadlock is reported with what each warp waits for", "[runtime]") {
  CHECK_THAT(outcome(pipeline, "release"),
             says("deadlock") && says("warp 0 waits at `mbarrier_wait") && says("warp 1 waits"));
}

TEST_CASE("An overrun is reported", "[runtime]") {
  CHECK_THAT(outcome([](const Rig& rig, const Steps&) { rig.store(16, 0); }),
             says("out of bounds: writes 4 bytes at offset 8192 of out") && says("store_global"));
  CHECK_THAT(outcome([](const Rig& rig, const Steps&) { rig.builder.store_global(rig.in, {0}, 4); }),
             says("read-only"));
  CHECK_THAT(outcome([](const Rig& rig, const Steps&) {
               const SharedAddress first = rig.builder.shared_buffer("first", 508, 4);
               rig.builder.shared_buffer("second", 512, 4);
               rig.builder.store_shared(first + rig.builder.thread_index() * 4, {0});
             }),
             says("out of bounds: 4 bytes at offset 508 of shared buffer 'first'") && says("warp 3"));
}

TEST_CASE("A misaligned access is reported", "[runtime]") {
  CHECK_THAT(outcome([](const Rig& rig, const Steps&) { rig.builder.store_global(rig.out + 4, {0, 0}, 8); }),
             says("misaligned"));
  CHECK_THAT(outcome([](const Rig& rig, const Steps&) {
               rig.store_all(rig.builder.load_matrix(rig.stage_input(512) + 8, 1, false));
             }),
             says("misaligned") && says("load_matrix"));
}

TEST_CASE("A branch that is wrongly called uniform is reported", "[runtime]") {
  CHECK_THAT(outcome([](const Rig& rig, const Steps&) {
               rig.builder.when(rig.builder.lane() == 0, [&] { rig.store(0, 0); });
             }),
             says("divergence"));
}

}  // namespace attnjit::test
