#include "emitters/amdgcn/llvm/waits.hpp"
#include "emitters/amdgcn/resources.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"
#include "tile/pipeline/staged_loop.hpp"

namespace attnjit::test {
namespace {

using ir::Queue;

// Lists how many copies each wait may leave running, or -1 for a wait that has nothing to wait for.
std::vector<int> counts_of(
    const std::function<void(ir::Builder&, const ir::Value& unknown, const ir::Body& copy)>& body) {
  const TestKernel kernel{.body = [&](const Rig& rig) {
    const ir::SharedAddress buffer = rig.builder.shared_buffer("tile", 256, 16);
    body(rig.builder, rig.builder.block_index(), [&] { rig.builder.load_to_shared(buffer, rig.in, 0, 4); });
  }};
  const ir::Program program = kernel.build("gfx942");
  const auto left = amdgcn::copies_left_by_waits(program.kernels[0]);
  std::vector<int> counts;
  for (const ir::Instruction& instruction : program.kernels[0].body) {
    if (instruction.op == ir::Op::wait) counts.push_back(left.contains(&instruction) ? left.at(&instruction) : -1);
  }
  return counts;
}

}  // namespace

TEST_CASE("A wait leaves the copies of later groups running", "[amdgcn]") {
  const std::vector<int> counts = counts_of([](ir::Builder& builder, const ir::Value&, const ir::Body& copy) {
    for (int size = 1; size <= 3; ++size) {
      for (int n = 0; n < size; ++n) copy();
      builder.commit(Queue::copies);
    }
    for (const int groups : {3, 2, 2, 1, 0}) builder.wait(Queue::copies, groups);
  });
  CHECK(counts == std::vector{-1, 5, -1, 3, 0});
}

TEST_CASE("A wait doesn't count on a copy that may have been skipped", "[amdgcn]") {
  CHECK(counts_of([](ir::Builder& builder, const ir::Value& unknown, const ir::Body& copy) {
          copy();
          builder.commit(Queue::copies);
          copy();
          builder.when(unknown == 0, copy);
          builder.commit(Queue::copies);
          builder.wait(Queue::copies, 1);
        }) == std::vector{1});
}

TEST_CASE("A loop of four stages keeps two steps' copies running", "[amdgcn]") {
  const std::vector<int> counts = counts_of([](ir::Builder& builder, const ir::Value& steps, const ir::Body& copy) {
    const auto load = [&](const ir::Value&, const ir::Value&, tile::HeldChunks*) {
      for (int n = 0; n < 3; ++n) copy();
    };
    tile::staged_loop(builder, steps, 4, load, [](const ir::Value&, const ir::Value&) {});
  });
  CHECK(std::ranges::max(counts) == 6);
}

TEST_CASE("The main loop's mix leaves out what a step can skip", "[amdgcn]") {
  const std::vector<KernelResources> kernels = amdgcn::parse_resources(
      "\tv_mov_b32 v0, 0\n"
      ".LBB0_1: ; Loop Header\n"
      "\ts_waitcnt vmcnt(0)\n"
      "\tv_mfma_f32_16x16x32_bf16 v[0:3], v[4:7], v[8:11], 0\n"
      "\ts_cbranch_scc0 .LBB0_2\n"
      "\tbuffer_load_dword v1, s[0:3], 0 offen lds\n"
      ".LBB0_2:\n"
      "\ts_cbranch_vccz .LBB0_3\n"
      "\tv_cndmask_b32 v0, v0, v1, vcc\n"
      ".LBB0_3:\n"
      "\tds_read_b128 v[4:7], v2\n"
      "\tv_exp_f32 v0, v0\n"
      "\tv_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[8:9], 0\n"
      "\ts_cbranch_scc1 .LBB0_1\n"
      "\ts_endpgm\n"
      "\t.amdhsa_kernel walk\n"
      "; TotalNumVgprs: 12\n; ScratchSize: 8\n; LDSByteSize: 512 bytes/workgroup\n; Occupancy: 4\n");
  REQUIRE(kernels.size() == 1);
  const KernelResources& used = kernels[0];
  CHECK(std::tuple(used.name, used.registers, used.spilled_bytes, used.shared_bytes, used.occupancy) ==
        std::tuple("walk", 12, 8, 512, 4));
  const InstructionMix mix = used.main_loop.value_or(InstructionMix{});
  CHECK(std::vector{mix.matmuls, mix.multiply_adds, mix.matmuls_under_prefetch, mix.vector, mix.scalar, mix.shared,
                    mix.global} == std::vector{2, 12288, 1, 1, 4, 1, 1});
}

TEST_CASE("The main loop's mix takes only one arm of a branch", "[amdgcn]") {
  const std::string other_arm_is_skipped =
      GENERATE("\ts_mov_b64 s[6:7], 0\n.LBB0_2:\n\ts_andn2_b64 vcc, exec, s[6:7]\n\ts_cbranch_vccnz .LBB0_3\n",
               "\ts_cbranch_execnz .LBB0_3\n.LBB0_2:\n");
  const std::vector<KernelResources> kernels = amdgcn::parse_resources(
      ".LBB0_1:\n"
      "\ts_mov_b64 s[6:7], -1\n"
      "\ts_cbranch_scc0 .LBB0_2\n"
      "\tv_cndmask_b32 v1, -16, v2, vcc\n"
      "\tbuffer_load_dword v1, s[0:3], 0 offen lds\n" +
      other_arm_is_skipped +
      "\tbuffer_load_dword v2, s[0:3], 0 offen lds\n"
      ".LBB0_3:\n"
      "\tv_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[8:9], 0\n"
      "\ts_cbranch_scc1 .LBB0_1\n"
      "\ts_endpgm\n"
      "\t.amdhsa_kernel walk\n");
  const InstructionMix mix = kernels.at(0).main_loop.value_or(InstructionMix{});
  CHECK(std::vector{mix.matmuls, mix.vector, mix.global} == std::vector{1, 0, 1});
}

}  // namespace attnjit::test
