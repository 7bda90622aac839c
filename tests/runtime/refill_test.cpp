// These tests cover the proxy fence between reading a stage with ordinary loads and its refill by TMA.
#include "attnjit/error.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"

namespace attnjit::test {
namespace {

using ir::SharedAddress;
using ir::Value;

enum class Fence : std::uint8_t { none, before_release, after_release, by_builder };

// Warp 0 loads a tile three times, and all warps read it each time. The builder adds a fence only if it can tell that
// the two barriers belong together.
TestKernel refilling(Fence fence, bool reads = true) {
  return {4, counting(256), 128, [=](const Rig& rig) {
            ir::Builder& builder = rig.builder;
            const SharedAddress tile = builder.shared_buffer("tile", 1024, 1024);
            const SharedAddress full = builder.shared_buffer("barriers", 16, 8);
            const SharedAddress empty = fence == Fence::by_builder ? full + 8 : builder.shared_buffer("empty", 8, 8);
            builder.in_lanes(builder.thread_index() == 0, [&] {
              builder.mbarrier_init(full, 1);
              builder.mbarrier_init(empty, 4);
            });
            builder.sync_block();
            builder.repeat(3, [&](const Value& round) {
              builder.in_lanes(builder.thread_index() == 0, [&] {
                builder.mbarrier_wait(empty, round % 2 ^ 1);
                builder.mbarrier_expect(full, 1024);
                builder.bulk_load(tile, rig.in, 1024, full);
              });
              builder.mbarrier_wait(full, round % 2);
              builder.when(Value(reads) & (round == 1),
                           [&] { rig.store(0, builder.load_shared(tile, ir::Type::i32, 4)[0]); });
              if (fence == Fence::before_release) builder.proxy_fence();
              builder.mbarrier_arrive(empty, builder.lane() == 0);
              if (fence == Fence::after_release) builder.proxy_fence();
            });
          }};
}

std::string outcome(Fence fence) {
  return message_of<DeviceError>([&] { refilling(fence).simulate(); });
}

std::ptrdiff_t fences_in(const TestKernel& kernel) {
  return std::ranges::count(kernel.build().kernels[0].body, ir::Op::proxy_fence, &ir::Instruction::op);
}

}  // namespace

TEST_CASE("A refill by TMA is reported unless the readers fenced before they let it happen", "[runtime]") {
  CHECK_THAT(outcome(Fence::none), says("missing proxy fence: TMA writes offset 0 of shared buffer 'tile'"));
  CHECK_THAT(outcome(Fence::after_release), says("missing proxy fence") && says("which warp 1 read"));
  CHECK_NOTHROW(refilling(Fence::before_release).simulate());
}

TEST_CASE("The builder fences a stage that ordinary loads may have read, and no other", "[runtime]") {
  CHECK_NOTHROW(refilling(Fence::by_builder).simulate());
  CHECK(fences_in(refilling(Fence::by_builder)) == 1);
  CHECK(fences_in(refilling(Fence::by_builder, false)) == 0);
}

}  // namespace attnjit::test
