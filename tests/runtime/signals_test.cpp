// These tests cover the counters through which thread blocks wait for each other.
#include "attnjit/error.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"

namespace attnjit::test {
namespace {

using ir::Value;

constexpr int blocks = 12;

// Each block waits for as many signals as its index plus `more`, appends its index to a number, and signals.
TestKernel relay(int more) {
  const auto body = [=](const Rig& rig) {
    ir::Builder& builder = rig.builder;
    builder.set_blocks(blocks);
    builder.await_signals(rig.out, builder.block_index() + more);
    const Value number = builder.load_global(rig.out + 4, ir::Type::i32, 4)[0];
    builder.in_lanes(builder.lane() == 0, [&] {
      builder.store_global(rig.out + 4, {number * 3 + builder.block_index()}, 4);
      builder.signal(rig.out, 1);
    });
  };
  return {.input = {0}, .output_words = 2, .body = body};
}

}  // namespace

TEST_CASE("Blocks that wait for each other's signals run in order", "[runtime]") {
  std::uint32_t number = 0;
  for (int block = 0; block < blocks; ++block) number = number * 3 + block;
  CHECK(relay(0).simulate() == Words{blocks, number});
}

TEST_CASE("The simulator reports a wait for a signal that no block can send", "[runtime]") {
  CHECK_THAT(message_of<DeviceError>([] { relay(1).simulate(); }), says("deadlock") && says("await_signals"));
}

}  // namespace attnjit::test
