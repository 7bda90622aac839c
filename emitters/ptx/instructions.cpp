#include "emitters/ptx/instructions.hpp"

#include <span>

#include "ir/fragments.hpp"
#include "support/text.hpp"

namespace attnjit::ptx {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Operand;
using ir::Type;
using Operands = std::span<const Operand>;

std::string list(Operands operands) { return join(operands, ", ", operand_text); }
std::string braced(Operands operands) { return "{" + list(operands) + "}"; }

std::string_view signed_type(Type type) { return std::array{"pred", "s32", "s64", "f32"}[static_cast<int>(type)]; }
std::string_view unsigned_type(Type type) { return type == Type::i64 ? "u64" : "u32"; }

std::string memory_type(const Instruction& instruction, Operands words) {
  const int bytes = instruction.attributes.bytes;
  const char kind = words[0].type == Type::f32 ? 'f' : 'u';
  return bytes <= 4 ? fmt::format("{}{}", kind, 8 * bytes) : fmt::format("v{}.{}32", bytes / 4, kind);
}

std::string words_text(Operands words) { return words.size() == 1 ? list(words) : braced(words); }

std::string guard(const Operand& condition) {
  return condition.is_constant() ? "" : fmt::format("@{} ", operand_text(condition));
}

std::string unpack(const Instruction& instruction) {
  const std::string out = list(instruction.results);
  const std::string in = list(instruction.operands);
  const int half = instruction.attributes.index;
  if (is_fp8(instruction.attributes.dtype)) {
    return fmt::format(
        "mov.b32 {{%half0, %half1}}, {0};\ncvt.rn.f16x2.e4m3x2 %pair, %half{2};\nmov.b32 {{%half0, %half1}}, %pair;\n"
        "cvt.f32.f16 {1}, %half{3};",
        in, out, half / 2, half % 2);
  }
  if (instruction.attributes.dtype == DType::f16) {
    return fmt::format("mov.b32 {{%half0, %half1}}, {};\ncvt.f32.f16 {}, %half{};", in, out, half);
  }
  return half == 0 ? fmt::format("shl.b32 {}, {}, 16;", out, in) : fmt::format("and.b32 {}, {}, 0xffff0000;", out, in);
}

std::string pack(const Instruction& instruction, const ir::TargetInfo& target) {
  return fmt::format(
      fmt::runtime(target.has(ir::Feature::paired_conversions)
                       ? "cvt.rn.{3}x2.f32 {0}, {2}, {1};"
                       : "cvt.rn.{3}.f32 %half0, {1};\ncvt.rn.{3}.f32 %half1, {2};\nmov.b32 {0}, {{%half0, %half1}};"),
      list(instruction.results), operand_text(instruction.operands[0]), operand_text(instruction.operands[1]),
      name(instruction.attributes.dtype));
}

std::string arithmetic(const Instruction& instruction) {
  const Operands in = instruction.operands;
  const Type type = in.back().type;
  const Type first = in.front().type;
  const bool real = first == Type::f32;
  const std::string out = list(instruction.results);
  const auto plain = [&](std::string_view mnemonic, std::string_view suffix) {
    return fmt::format("{}.{} {}, {};", mnemonic, suffix, out, list(in));
  };
  switch (instruction.op) {
    case Op::copy: return plain("mov", storage_type(type));
    // Without a rounding mode, ptxas would be free to fuse a product into a sum.
    case Op::add: return plain(real ? "add.rn" : "add", signed_type(type));
    case Op::subtract: return plain(real ? "sub.rn" : "sub", signed_type(type));
    case Op::multiply: return plain(real ? "mul.rn" : "mul.lo", signed_type(type));
    case Op::divide: return plain("div", unsigned_type(type));
    case Op::remainder: return plain("rem", unsigned_type(type));
    case Op::min: return plain("min", signed_type(type));
    case Op::max: return plain("max", signed_type(type));
    case Op::bit_and: return plain("and", storage_type(type));
    case Op::bit_or: return plain("or", storage_type(type));
    case Op::bit_xor:
      if (type == Type::pred && in[1].is_constant()) return fmt::format("not.pred {}, {};", out, operand_text(in[0]));
      return plain("xor", storage_type(type));
    case Op::shift_left: return plain("shl", storage_type(first));
    case Op::shift_right: return plain("shr", unsigned_type(first));
    case Op::rotate_left: return fmt::format("shf.l.wrap.b32 {}, {}, {};", out, operand_text(in[0]), list(in));
    case Op::multiply_wide: return plain("mul.wide", "u32");
    case Op::less: return plain("setp.lt", signed_type(type));
    case Op::less_equal: return plain("setp.le", signed_type(type));
    case Op::below: return plain("setp.lt", unsigned_type(type));
    case Op::equal: return plain("setp.eq", signed_type(type));
    case Op::not_equal: return plain(real ? "setp.neu" : "setp.ne", signed_type(type));
    case Op::select:
      return fmt::format("selp.{} {}, {}, {};", storage_type(type), out, list(in.subspan(1)), operand_text(in[0]));
    case Op::fma: return plain("fma.rn", "f32");
    case Op::abs: return plain("abs", "f32");
    case Op::exp2: return plain("ex2.approx.ftz", "f32");
    case Op::log2: return plain("lg2.approx.ftz", "f32");
    case Op::reciprocal: return plain("rcp.approx.ftz", "f32");
    case Op::sqrt: return plain("sqrt.approx.ftz", "f32");
    case Op::tanh: return plain("tanh.approx", "f32");
    case Op::to_float: return plain("cvt.rn.f32", signed_type(type));
    case Op::to_integer: return plain("cvt.rzi", "s32.f32");
    case Op::bit_cast: return plain("mov", "b32");
    case Op::widen: return plain("cvt", "s64.s32");
    case Op::narrow: return plain("cvt", "u32.u64");
    case Op::concatenate: return fmt::format("mov.b64 {}, {};", out, braced(in));
    case Op::unpack: return unpack(instruction);
    case Op::permute: return plain("prmt", "b32");
    case Op::push_bytes:
      return fmt::format(
          "cvt.rn.satfinite.e4m3x2.f32 %half0, {}, {};\ncvt.u16.u32 %half1, {};\nmov.b32 {}, {{%half0, %half1}};",
          operand_text(in[1]), operand_text(in[0]), operand_text(in[2]), out);
    default: internal_error("no PTX for {}", describe(instruction.op).name);
  }
}

std::string parameter(const Instruction& instruction, const ir::Kernel& kernel) {
  const ir::Parameter& declared = kernel.parameters[instruction.attributes.index];
  const std::string out = list(instruction.results);
  if (declared.map) return fmt::format("mov.b64 {0}, {1};\ncvta.param.u64 {0}, {0};", out, declared.name);
  return fmt::format("ld.param.{} {}, [{}];", storage_type(declared.source.type), out, declared.name);
}

std::string load_global(const Instruction& instruction) {
  const Operand& condition = instruction.operands[1];
  std::string text;
  if (!condition.is_constant() || condition.bits == 0) {
    for (const Operand& result : instruction.results) text += fmt::format("mov.b32 {}, 0;\n", operand_text(result));
    if (condition.is_constant()) return text;
  }
  return text + fmt::format("{}ld{}.global.{} {}, {};", guard(condition),
                            instruction.op == Op::peek_global ? ".relaxed.gpu" : "",
                            memory_type(instruction, instruction.results), words_text(instruction.results),
                            address_text(instruction));
}

std::string store_global(const Instruction& instruction) {
  const Operands in = instruction.operands;
  if (in[1].is_constant() && in[1].bits == 0) return "";
  return fmt::format("{}st.global.{} {}, {};", guard(in[1]), memory_type(instruction, in.subspan(2)),
                     address_text(instruction), words_text(in.subspan(2)));
}

std::string copy_async(const Instruction& instruction) {
  const Operands in = instruction.operands;
  const int bytes = instruction.attributes.bytes;
  const std::string source = fmt::format("[{}], {}, {}", operand_text(in[1]), bytes, operand_text(in[2]));
  // Only whole chunks can go past L1.
  const char* cache = bytes == ir::chunk_bytes ? "cg" : "ca";
  if (!instruction.attributes.evict_first)
    return fmt::format("cp.async.{}.shared.global {}, {};", cache, address_text(instruction), source);
  return fmt::format("xor.b32 %place, {}, %zero;\ncp.async.{}.shared.global.L2::cache_hint [%place+{}], {}, %policy;",
                     operand_text(in[0]), cache, instruction.displacement, source);
}

std::string tensor_load(const Instruction& instruction, const std::string& box, int cluster) {
  const ir::Attributes& attributes = instruction.attributes;
  return fmt::format(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes{}{} [{}], {}, [{}]{}{};",
      attributes.multicast ? ".multicast::cluster" : "", attributes.evict_first ? ".L2::cache_hint" : "",
      operand_text(instruction.operands[5]), box, operand_text(instruction.operands[6]),
      attributes.multicast ? fmt::format(", {}", (1 << cluster) - 1) : "", attributes.evict_first ? ", %policy" : "");
}

std::string peer_access(const Instruction& instruction) {
  const Operands in = instruction.operands;
  if (in[2].is_constant() && in[2].bits == 0) return "";
  const auto map = [&](int index, const Operand& address) {
    return fmt::format("mapa.shared::cluster.u32 %peer{}, {}, {};\n", index, operand_text(address),
                       operand_text(in[1]));
  };
  const std::string place = fmt::format("[%peer0+{}]", instruction.displacement);
  if (instruction.op == Op::peer_store) {
    return fmt::format("{}{}{}st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 {}, {}, [%peer1];",
                       map(0, in[0]), map(1, in[3]), guard(in[2]), place, braced(in.last(4)));
  }
  const int bytes = instruction.attributes.bytes;
  return fmt::format("{}{}mbarrier.arrive{}.shared::cluster.b64 _, {}{};", map(0, in[0]), guard(in[2]),
                     bytes > 0 ? ".expect_tx" : "", place, bytes > 0 ? fmt::format(", {}", bytes) : "");
}

std::string queue_instruction(const Instruction& instruction) {
  if (instruction.attributes.queue == ir::Queue::tcgen05_loads) return "tcgen05.wait::ld.sync.aligned;";
  if (instruction.attributes.queue == ir::Queue::tcgen05_stores) return "tcgen05.wait::st.sync.aligned;";
  constexpr std::array commits{"cp.async.commit_group", "cp.async.bulk.commit_group",
                               "wgmma.commit_group.sync.aligned"};
  constexpr std::array waits{"cp.async.wait_group", "cp.async.bulk.wait_group.read", "wgmma.wait_group.sync.aligned"};
  const auto queue = static_cast<int>(instruction.attributes.queue);
  if (instruction.op == Op::commit) return fmt::format("{};", commits.at(queue));
  return fmt::format("{} {};", waits.at(queue), instruction.attributes.count);
}

std::string wgmma(const Instruction& instruction) {
  const Operands in = instruction.operands;
  const ir::Attributes& attributes = instruction.attributes;
  const bool a_in_shared = in.size() == 3;
  std::string transposes = a_in_shared ? fmt::format(", {:d}", attributes.transpose_a) : "";
  transposes += fmt::format(", {:d}", attributes.transpose);
  return fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {3}, {4}, {5}, {6}, 1, 1{7};",
                     2 * instruction.results.size(), 32 / size_of(attributes.dtype), name(attributes.dtype),
                     braced(instruction.results), words_text(in.subspan(2)), operand_text(in[1]), operand_text(in[0]),
                     is_fp8(attributes.dtype) ? "" : transposes);
}

std::string tcgen05(const Instruction& instruction, int blocks) {
  const Operands in = instruction.operands;
  const ir::Attributes& attributes = instruction.attributes;
  using fmt::format;
  switch (instruction.op) {
    case Op::tcgen05_allocate:
      return format(
          "tcgen05.alloc.cta_group::{0}.sync.aligned.shared::cta.b32 {1}, {2};\n"
          "tcgen05.relinquish_alloc_permit.cta_group::{0}.sync.aligned;",
          blocks, address_text(instruction), attributes.count);
    case Op::tcgen05_free:
      return format("tcgen05.dealloc.cta_group::{}.sync.aligned.b32 {}, {};", blocks, list(in), attributes.count);
    case Op::tcgen05_load:
      return format("tcgen05.ld.sync.aligned.32x32b.x{}.b32 {}, {};", instruction.results.size(),
                    braced(instruction.results), address_text(instruction));
    case Op::tcgen05_store:
      return format("tcgen05.st.sync.aligned.32x32b.x{}.b32 {}, {};", in.size() - 1, address_text(instruction),
                    braced(in.subspan(1)));
    case Op::tcgen05_mma:
      return format("tcgen05.mma.cta_group::{}.kind::{} {}, {}, {}, {:#010x}, {};", blocks,
                    is_fp8(attributes.dtype) ? "f8f6f4" : "f16", address_text(instruction),
                    in[3].type == Type::i64 ? operand_text(in[3]) : "[" + operand_text(in[3]) + "]",
                    operand_text(in[2]),
                    ir::instruction_descriptor(attributes.dtype, {blocks * ir::tensor_rows, attributes.count},
                                               attributes.transpose_a, attributes.transpose),
                    operand_text(in[1]));
    case Op::tcgen05_commit:
      if (blocks == 1) {
        return format("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 {};",
                      address_text(instruction));
      }
      return format(
          "mov.b16 %half0, 3;\n"
          "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 {}, %half0;",
          address_text(instruction));
    case Op::tcgen05_fence_before: return "tcgen05.fence::before_thread_sync;";
    default: return "tcgen05.fence::after_thread_sync;";
  }
}

}  // namespace

// With a cache hint, ptxas 13 makes an illegal instruction of a cp.async whose shared address it can split into a
// warp's part and a lane's. A zero that it can't see through keeps the address whole.
std::string_view eviction_setup() {
  return ".reg .b64 %policy;\n.reg .b32 %zero, %place;\ncreatepolicy.fractional.L2::evict_first.b64 %policy, 1.0;\n"
         "mov.u32 %zero, %lanemask_eq;\npopc.b32 %zero, %zero;\nsub.u32 %zero, %zero, 1;";
}

std::string_view storage_type(Type type) { return std::array{"pred", "b32", "b64", "f32"}[static_cast<int>(type)]; }

std::string operand_text(const Operand& operand) {
  if (!operand.is_constant()) return fmt::format("%{}{}", "prdf"[static_cast<int>(operand.type)], operand.id);
  if (operand.type == Type::f32) return fmt::format("0f{:08X}", static_cast<std::uint32_t>(operand.bits));
  return std::to_string(operand.bits);
}

std::string address_text(const Instruction& instruction) {
  const std::string base = operand_text(instruction.operands[0]);
  return instruction.displacement == 0 ? "[" + base + "]" : fmt::format("[{}+{}]", base, instruction.displacement);
}

std::string instruction_text(const Instruction& instruction, const ir::Kernel& kernel, const ir::TargetInfo& target) {
  if (instruction.op == Op::pack) return pack(instruction, target);
  if (describe(instruction.op).effect == ir::Effect::arithmetic) return arithmetic(instruction);
  if (describe(instruction.op).feature == ir::Feature::tensor_memory) return tcgen05(instruction, kernel.cluster);
  const Operands in = instruction.operands;
  const Operands out = instruction.results;
  const ir::Attributes& attributes = instruction.attributes;
  const auto at = [&] { return address_text(instruction); };
  const auto box = [&] { return fmt::format("[{}, {}]", operand_text(in[0]), braced(in.subspan(1, 4))); };
  const char* trans = attributes.transpose ? ".trans" : "";
  using fmt::format;
  switch (instruction.op) {
    case Op::thread_index: return format("mov.u32 {}, %tid.x;", list(out));
    case Op::block_index: return format("mov.u32 {}, %ctaid.x;", list(out));
    case Op::parameter: return parameter(instruction, kernel);
    case Op::shared_base: return format("mov.u32 {}, {};", list(out), shared_array);

    case Op::shuffle: return format("shfl.sync.idx.b32 {}, {}, 31, -1;", list(out), list(in));
    case Op::await_earlier: return "griddepcontrol.wait;\ngriddepcontrol.launch_dependents;";
    case Op::allow_later: return "griddepcontrol.launch_dependents;";
    case Op::shuffle_xor:
      return format("shfl.sync.bfly.b32 {}, {}, {}, 31, -1;", list(out), list(in), attributes.index);
    case Op::broadcast: return format("shfl.sync.idx.b32 {}, {}, {}, 31, -1;", list(out), list(in), attributes.index);
    case Op::any: return format("vote.sync.any.pred {}, {}, -1;", list(out), list(in));
    case Op::elect: return format("elect.sync _|{}, -1;", list(out));
    case Op::sync_warp: return "bar.warp.sync -1;";

    case Op::peek_global:
    case Op::load_global: return load_global(instruction);
    case Op::store_global: return store_global(instruction);
    case Op::atomic_add:
      return format("red.global.add{}.f32 {}, {};", in.size() > 2 ? ".v4" : "", at(), words_text(in.subspan(1)));
    case Op::fetch_increment: return format("atom.global.add.u32 {}, {}, 1;", list(out), at());
    case Op::signal: return format("red.release.gpu.global.add.u32 {}, {};", at(), operand_text(in[1]));
    case Op::load_shared: return format("ld.shared.{} {}, {};", memory_type(instruction, out), words_text(out), at());
    case Op::store_shared:
      return format("st.shared.{} {}, {};", memory_type(instruction, in.subspan(1)), at(), words_text(in.subspan(1)));
    case Op::load_matrix:
      return format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, {};", out.size(), trans, braced(out), at());
    case Op::store_matrix:
      return format("stmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, {};", in.size() - 1, trans, at(),
                    braced(in.subspan(1)));

    case Op::copy_async: return copy_async(instruction);
    case Op::bulk_load:
      return format("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes {}, [{}], {}, [{}];", at(),
                    operand_text(in[1]), attributes.bytes, operand_text(in[2]));
    case Op::tensor_load: return tensor_load(instruction, box(), kernel.cluster);
    case Op::tensor_store:
      return format("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group {}, [{}];", box(), operand_text(in[5]));
    case Op::tensor_prefetch: return format("cp.async.bulk.prefetch.tensor.4d.L2.global {};", box());
    case Op::prefetch: return format("{}prefetch.global.L2 {};", guard(in[1]), at());
    case Op::commit:
    case Op::wait: return queue_instruction(instruction);
    case Op::proxy_fence: return "fence.proxy.async.shared::cta;";

    case Op::mma:
      return format("mma.sync.aligned.m16n8k{0}.row.col.f32.{1}.{1}.f32 {2}, {3}, {4}, {5};",
                    32 / size_of(attributes.dtype), attributes.dtype == DType::f32 ? "tf32" : name(attributes.dtype),
                    braced(out), braced(in.first(4)), braced(in.subspan(4, 2)), braced(in.last(4)));
    case Op::shallow_mma:
      return format("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {}, {}, {}, {};", braced(out),
                    braced(in.first(2)), braced(in.subspan(2, 1)), braced(in.last(4)));
    case Op::wgmma: return wgmma(instruction);
    case Op::wgmma_fence: return "wgmma.fence.sync.aligned;";

    case Op::barrier_sync: return format("bar.sync {}, {};", list(in), attributes.count);
    case Op::barrier_arrive: return format("bar.arrive {}, {};", list(in), attributes.count);
    case Op::mbarrier_init: return format("mbarrier.init.shared::cta.b64 {}, {};", at(), attributes.count);
    case Op::mbarrier_arrive: return format("mbarrier.arrive.shared::cta.b64 _, {};", at());
    case Op::mbarrier_arrive_after_copies: return format("cp.async.mbarrier.arrive.noinc.shared::cta.b64 {};", at());
    case Op::mbarrier_expect:
      return format("mbarrier.arrive.expect_tx.shared::cta.b64 _, {}, {};", at(), attributes.bytes);
    case Op::sync_cluster: return "barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;";
    case Op::peer_arrive:
    case Op::peer_store: return peer_access(instruction);
    case Op::grow_registers: return format("setmaxnreg.inc.sync.aligned.u32 {};", attributes.count);
    case Op::shrink_registers: return format("setmaxnreg.dec.sync.aligned.u32 {};", attributes.count);
    default: internal_error("no PTX for {}", describe(instruction.op).name);
  }
}

}  // namespace attnjit::ptx
