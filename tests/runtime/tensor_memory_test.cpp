// The simulator's checks on tensor memory. Each test takes one step out of a kernel that is right.
#include "attnjit/error.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"

namespace attnjit::test {
namespace {

using ir::Value;
using ir::Variable;

constexpr int columns = 16;

// Four warps store A, a fifth multiplies it by B from shared memory, and the four load the product.
void exchange(const Rig& rig, std::string_view left_out) {
  ir::Builder& builder = rig.builder;
  const auto unless = [&](std::string_view step, const ir::Body& body) { builder.when(step != left_out, body); };
  const ir::SharedAddress b = builder.shared_buffer("B", 1024, ir::swizzle_alignment);
  const ir::SharedAddress done = builder.shared_buffer("done", 8, 8);
  const ir::SharedAddress slot = builder.shared_buffer("address", 4, 4);
  builder.when(builder.warp() == 0, [&] { builder.tcgen05_allocate(slot, 2 * columns); });
  builder.in_lanes(builder.thread_index() == 0, [&] { builder.mbarrier_init(done, 1); });
  builder.store_shared(b + builder.thread_index() * 4, {0});
  unless("proxy fence", [&] { builder.proxy_fence(); });
  builder.sync_block();
  const Value start = builder.load_shared(slot, ir::Type::i32, 4)[0];
  const Value own = start + (builder.warp() ^ (left_out == "own rows" ? 1 : 0)) * 32 * ir::tensor_row_step;
  const Value computes = builder.warp() < ir::warps_per_warpgroup;

  builder.when(computes, [&] {
    builder.tcgen05_store(own + columns, std::vector(8, Variable(builder, Value(0))));
    unless("store wait", [&] { builder.wait(ir::Queue::tcgen05_stores, 0); });
    unless("fence before", [&] { builder.tcgen05_fence_before(); });
  });
  unless("barrier", [&] { builder.sync_block(); });
  const auto multiply = [&] {
    unless("fence after", [&] { builder.tcgen05_fence_after(); });
    builder.in_lanes(builder.elect(), [&] {
      const auto bits = ir::MatrixDescriptor{0, 16, 256, 32}.encode(ir::MatrixDescriptor::Format::tcgen05);
      const Value right =
          concatenate(b.address / ir::chunk_bytes + static_cast<int>(bits), static_cast<int>(bits >> 32));
      builder.tcgen05_mma(start, start + columns, right, left_out == "clearing",
                          {.count = columns, .dtype = DType::f16});
      builder.tcgen05_commit(done);
    });
  };
  const auto load = [&] {
    builder.when(
        left_out == "commit wait", [&] { builder.barrier_sync(1, 5); }, [&] { builder.mbarrier_wait(done, 0); });
    unless("last fence", [&] { builder.tcgen05_fence_after(); });
    const std::array result{Variable(builder, ir::Type::f32)};
    builder.tcgen05_load(result, own + (left_out == "bounds" ? -1 : 0));
    unless("load wait", [&] { builder.wait(ir::Queue::tcgen05_loads, 0); });
    rig.store(0, result[0] + 1.0F);
    builder.tcgen05_fence_before();
  };
  builder.when(computes, load, [&] {
    multiply();
    builder.when(left_out == "commit wait", [&] { builder.barrier_sync(1, 5); });
  });
  builder.sync_block();
  builder.tcgen05_fence_after();
  unless("free", [&] { builder.when(builder.warp() == 0, [&] { builder.tcgen05_free(start, 2 * columns); }); });
}

Words run_without(std::string_view step) {
  return TestKernel{5, {}, 160, [&](const Rig& rig) { exchange(rig, step); }}.simulate("sm_100a");
}

}  // namespace

TEST_CASE("The simulator finds each missing step of an exchange through tensor memory", "[runtime]") {
  CHECK(ir::to_float(run_without("")[127]) == 1);
  const std::vector<std::pair<const char*, const char*>> faults{
      {"own rows", "are another warp's"},
      {"load wait", "missing wait: reads a result"},
      {"store wait", "and has not waited for that"},
      {"fence before", "with no fence before a barrier since"},
      {"fence after", "there is no fence after the barrier"},
      {"last fence", "missing tcgen05 fence: the tensor cores used"},
      {"commit wait", "race: the tensor cores used column 0"},
      {"barrier", "unwritten memory"},
      {"proxy fence", "missing proxy fence"},
      {"clearing", "unwritten memory"},
      {"bounds", "out of bounds"},
      {"free", "without freeing its tensor memory"},
  };
  for (const auto& [step, message] : faults) {
    CAPTURE(step);
    CHECK_THAT(message_of<DeviceError>([each = step] { run_without(each); }), says(message));
  }
}

}  // namespace attnjit::test
