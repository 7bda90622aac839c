// These tests cover clusters: multicast, stores and arrivals at peers, and the faults that the simulator finds in them.
#include "attnjit/error.hpp"
#include "emitters/ptx/emit.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::test {
namespace {

using ir::SharedAddress;
using ir::Value;

constexpr int blocks = 2;
constexpr int lanes = 32;
constexpr int box_bytes = 1024;
constexpr int box_words = box_bytes / 4;
constexpr int rounds = 2;

enum class Flaw : std::uint8_t { none, no_first_sync, no_last_sync, frees_only_its_own, no_multicast };

void start_cluster(ir::Builder& builder) {
  builder.set_cluster(blocks);
  builder.set_blocks(1);
}

// In each round, each of two blocks loads one box of a tile for both. Each then stores a word of either box.
TestKernel sharing(Flaw flaw) {
  const auto body = [=](const Rig& rig) {
    ir::Builder& builder = rig.builder;
    start_cluster(builder);
    const SharedAddress tile = builder.shared_buffer("tile", blocks * box_bytes, box_bytes);
    const SharedAddress full = builder.shared_buffer("barriers", 16, 8);
    const SharedAddress empty = full + 8;
    const Value map = builder.tensor_map("map", {.address = rig.program.input("in"),
                                                 .sizes = {64, 8, blocks, rounds},
                                                 .strides = {128, box_bytes, blocks * box_bytes},
                                                 .box = {64, 8, 1, 1}});
    const Value leads = builder.lane() == 0;
    builder.in_lanes(leads, [&] {
      builder.mbarrier_init(full, 1);
      builder.mbarrier_init(empty, flaw == Flaw::frees_only_its_own ? 1 : blocks);
    });
    flaw == Flaw::no_first_sync ? builder.sync_block() : builder.sync_cluster();
    builder.repeat(rounds, [&](const Value& round) {
      builder.mbarrier_wait(empty, round % 2 ^ 1);
      builder.in_lanes(leads, [&] {
        builder.mbarrier_expect(full, blocks * box_bytes);
        builder.tensor_load(tile + builder.rank() * box_bytes, map, {0, 0, builder.rank(), round}, full,
                            {.multicast = flaw != Flaw::no_multicast});
      });
      builder.mbarrier_wait(full, round % 2);
      for (int box = 0; box < blocks; ++box) {
        const Value word = builder.load_shared(tile + (box * box_bytes + builder.lane() * 4), ir::Type::i32, 4)[0];
        const Value place = (((round * blocks + builder.rank()) * blocks + box) * lanes) + builder.lane();
        builder.store_global(rig.out + place * 4, {word}, 4);
      }
      builder.sync_warp();
      const Value frees = flaw == Flaw::frees_only_its_own ? builder.lane() == builder.rank() : builder.lane() < blocks;
      builder.peer_arrive(empty, builder.lane(), frees);
    });
    if (flaw != Flaw::no_last_sync) builder.sync_cluster();
  };
  return {1, counting(rounds * blocks * box_words), rounds * blocks * blocks * lanes, body};
}

std::string outcome(Flaw flaw) {
  return message_of<DeviceError>([&] { sharing(flaw).simulate(); });
}

}  // namespace

TEST_CASE("A multicast load reaches both blocks of a cluster", "[runtime]") {
  const TestKernel kernel = sharing(Flaw::none);
  const Words output = kernel.simulate();
  for (int n = 0; n < std::ssize(output); ++n) {
    const int round = n / (blocks * blocks * lanes);
    const int box = n / lanes % blocks;
    REQUIRE(output[n] == kernel.input[(round * blocks + box) * box_words + n % lanes]);
  }
}

TEST_CASE("The simulator reports a cluster whose blocks don't wait for each other", "[runtime]") {
  CHECK_THAT(outcome(Flaw::no_first_sync), says("race: uses an mbarrier with no barrier since its initialisation"));
  CHECK_THAT(outcome(Flaw::no_last_sync), says("race: the block ends while another of its cluster may still arrive"));
  CHECK_THAT(outcome(Flaw::frees_only_its_own), says("of shared buffer 'tile'"));
  CHECK_THAT(outcome(Flaw::no_multicast), says("deadlock"));
}

TEST_CASE("A work queue brings the first block's messages to all blocks of a cluster", "[tile]") {
  constexpr int messages = 5;
  const int stages = GENERATE(1, 2);
  const auto body = [&](const Rig& rig) {
    ir::Builder& builder = rig.builder;
    start_cluster(builder);
    tile::SharedLayout layout;
    const tile::WorkQueue queue(builder, {layout, 6, stages}, 1);
    builder.sync_cluster();
    builder.when((builder.warp() == 0) & (builder.rank() == 0), [&] {
      const tile::WorkQueue::Writer writer(queue);
      builder.repeat(messages, [&](const Value& n) { writer.push({n, 0, 0, 0, 0, n * n + 1}); });
      writer.close();
    });
    builder.when(builder.warp() == 1, [&] {
      tile::WorkQueue::Reader(queue).for_each([&](const tile::WorkQueue::Message& message) {
        builder.store_global(rig.out + (builder.rank() * messages + message[0]) * 4, {message[5]}, 4);
      });
    });
    builder.sync_cluster();
  };
  const TestKernel kernel{2, {}, blocks * messages, body};
  CHECK(kernel.simulate() == Words{1, 2, 5, 10, 17, 1, 2, 5, 10, 17});

  // A peer's store can overtake a load that has no fence after it, so the builder adds one after each of the reader's
  // two reads. The third fence follows the initialisation of the barriers.
  CHECK(std::ranges::count(kernel.build().kernels[0].body, ir::Op::proxy_fence, &ir::Instruction::op) == 3);
}

TEST_CASE("A kernel carries its cluster's size, and only a kernel with clusters reaches peers", "[ir]") {
  CHECK_THAT(ptx::emit(sharing(Flaw::none).build()), says(".reqnctapercluster 2, 1, 1") && says("multicast::cluster"));
  const TestKernel alone{
      .body = [](const Rig& rig) { rig.builder.peer_arrive(rig.builder.shared_buffer("barrier", 8, 8), 0, true); }};
  CHECK_THAT(message_of<InternalError>([&] { alone.build(); }), says("this is for a kernel with clusters"));
  const TestKernel pair{.body = [](const Rig& rig) { start_cluster(rig.builder); }};
  CHECK_THAT(message_of<InternalError>([&] { pair.build("sm_80"); }), says("can't have clusters of 2 blocks on sm_80"));
}

}  // namespace attnjit::test
