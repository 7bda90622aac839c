#include "emitters/amdgcn/llvm/instructions.hpp"

#include <span>

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>

#include "ir/value.hpp"
#include "support/error.hpp"

namespace attnjit::amdgcn {
namespace {

using ir::Op;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr int global_space = 1;
constexpr int buffer_space = 8;

// Encodes the operand of CDNA's s_waitcnt, which says how many accesses to global memory, and to LDS, may still be
// running. RDNA would read the same bits as another wait.
constexpr int wait_for(int global, int shared) { return global / 16 << 14 | shared << 8 | 7 << 4 | global % 16; }
constexpr int any_global = 63;
constexpr int any_shared = 15;

// LLVM's scheduling hints name kinds of instruction by these masks.
constexpr int matrix_instructions = 0x8;
constexpr int transcendental_instructions = 0x400;
constexpr int arithmetic_instructions = 0x6 | transcendental_instructions;

class Lowering {
 public:
  Lowering(const InstructionContext& context, const ir::Instruction& instruction, const Values& operands)
      : context_(context),
        builder_(context.builder),
        instruction_(instruction),
        attributes_(instruction.attributes),
        in_(operands) {}

  Values run() const {
    if (describe(instruction_.op).effect == ir::Effect::arithmetic) return {arithmetic()};
    switch (instruction_.op) {
      case Op::thread_index: return {call(intrinsic::amdgcn_workitem_id_x, {})};
      case Op::block_index: return {call(intrinsic::amdgcn_workgroup_id_x, {})};
      // Accesses are relative to their buffer's global, so any base will do.
      case Op::shared_base: return {builder_.getInt32(0)};

      case Op::shuffle: return {shuffle(in_[1])};
      case Op::shuffle_xor: return {shuffle(builder_.CreateXor(lane(), attributes_.index))};
      case Op::broadcast:
        return {call(intrinsic::amdgcn_readlane, {in_[0], builder_.getInt32(attributes_.index)}, in_[0]->getType())};
      case Op::any:
        return {builder_.CreateIsNotNull(
            call(intrinsic::amdgcn_ballot, {in_[0]}, builder_.getIntNTy(context_.target.lanes)))};
      case Op::sync_warp: barrier(intrinsic::amdgcn_wave_barrier); return {};
      case Op::barrier_sync: barrier(intrinsic::amdgcn_s_barrier); return {};

      case Op::load_global: return split(guarded(in_[1], [&] { return load(global_pointer()); }));
      case Op::store_global: guarded(in_[1], [&] { return store(global_pointer(), 2); }); return {};
      case Op::atomic_add:
        atomic(llvm::AtomicRMWInst::FAdd,
               attributes_.dtype == DType::f32 ? in_[1] : builder_.CreateBitCast(in_[1], vector_of(half_type(), 2)));
        return {};
      case Op::fetch_increment: return {atomic(llvm::AtomicRMWInst::Add, builder_.getInt32(1))};
      case Op::load_shared: return split(beside_prefetches(load(shared_pointer())));
      case Op::store_shared: beside_prefetches(store(shared_pointer(), 1)); return {};
      case Op::load_transposed:
        return split(beside_prefetches(
            call(intrinsic::amdgcn_ds_read_tr16_b64, {shared_pointer()}, vector_of(builder_.getInt16Ty(), 4))));
      case Op::load_to_shared: load_to_shared(); return {};
      case Op::wait: wait_for_copies(); return {};
      case Op::schedule_group: schedule_group(); return {};
      case Op::schedule_fence: schedule_fence(); return {};
      case Op::set_priority: call(intrinsic::amdgcn_s_setprio, {builder_.getInt16(attributes_.index)}); return {};
      case Op::mfma: return split(mfma());
      case Op::wmma: return split(wmma());

      case Op::commit:
      case Op::comment: return {};
      default: internal_error("no AMDGCN for {}", describe(instruction_.op).name);
    }
  }

 private:
  static llvm::Type* vector_of(llvm::Type* element, std::size_t count) {
    return llvm::FixedVectorType::get(element, count);
  }

  llvm::Type* half_type() const {
    return attributes_.dtype == DType::f16 ? builder_.getHalfTy() : builder_.getBFloatTy();
  }

  Value* call(intrinsic::ID id, llvm::ArrayRef<Value*> arguments, llvm::ArrayRef<llvm::Type*> overloads = {}) const {
    return builder_.CreateIntrinsic(id, overloads, arguments);
  }

  Value* join(std::span<Value* const> elements) const {
    Value* result = llvm::PoisonValue::get(vector_of(elements[0]->getType(), elements.size()));
    for (std::size_t n = 0; n < elements.size(); ++n) result = builder_.CreateInsertElement(result, elements[n], n);
    return result;
  }

  // Splits a value that holds the bits of all the instruction's results into those results.
  Values split(Value* whole) const {
    llvm::Type* type = type_of(builder_, instruction_.results[0].type);
    if (whole->getType()->isIntegerTy()) return {builder_.CreateZExt(whole, type)};
    Values results(instruction_.results.size());
    Value* words = builder_.CreateBitCast(whole, vector_of(type, results.size()));
    for (std::size_t n = 0; n < results.size(); ++n) results[n] = builder_.CreateExtractElement(words, n);
    return results;
  }

  Value* arithmetic() const {
    llvm::IRBuilder<>& b = builder_;
    Value* x = in_.front();
    Value* y = in_.back();
    const bool real = x->getType()->isFloatTy();
    const auto either = [&](auto on_floats, auto on_integers) { return real ? on_floats : on_integers; };
    using enum llvm::Instruction::BinaryOps;
    using enum llvm::CmpInst::Predicate;
    switch (instruction_.op) {
      case Op::copy: return x;
      case Op::add: return b.CreateBinOp(either(FAdd, Add), x, y);
      case Op::subtract: return b.CreateBinOp(either(FSub, Sub), x, y);
      case Op::multiply: return b.CreateBinOp(either(FMul, Mul), x, y);
      case Op::divide: return b.CreateUDiv(x, y);
      case Op::remainder: return b.CreateURem(x, y);
      case Op::min: return call(either(intrinsic::minnum, intrinsic::smin), in_, x->getType());
      case Op::max: return call(either(intrinsic::maxnum, intrinsic::smax), in_, x->getType());
      case Op::bit_and: return b.CreateAnd(x, y);
      case Op::bit_or: return b.CreateOr(x, y);
      case Op::bit_xor: return b.CreateXor(x, y);
      case Op::shift_left: return b.CreateShl(x, b.CreateZExt(y, x->getType()));
      case Op::shift_right: return b.CreateLShr(x, b.CreateZExt(y, x->getType()));
      case Op::rotate_left: return call(intrinsic::fshl, {x, x, y}, x->getType());
      case Op::multiply_wide: return b.CreateMul(b.CreateZExt(x, b.getInt64Ty()), b.CreateZExt(y, b.getInt64Ty()));
      case Op::less: return b.CreateCmp(either(FCMP_OLT, ICMP_SLT), x, y);
      case Op::less_equal: return b.CreateCmp(either(FCMP_OLE, ICMP_SLE), x, y);
      case Op::below: return b.CreateICmpULT(x, y);
      case Op::equal: return b.CreateCmp(either(FCMP_OEQ, ICMP_EQ), x, y);
      case Op::not_equal: return b.CreateCmp(either(FCMP_UNE, ICMP_NE), x, y);
      case Op::select: return b.CreateSelect(x, in_[1], y);
      case Op::fma: return call(intrinsic::fma, in_, x->getType());
      case Op::abs: return call(intrinsic::fabs, in_, x->getType());
      case Op::exp2: return call(intrinsic::amdgcn_exp2, in_, x->getType());
      case Op::log2: return call(intrinsic::amdgcn_log, in_, x->getType());
      case Op::reciprocal: return call(intrinsic::amdgcn_rcp, in_, x->getType());
      case Op::sqrt: return call(intrinsic::amdgcn_sqrt, in_, x->getType());
      case Op::to_float: return b.CreateSIToFP(x, b.getFloatTy());
      case Op::to_integer: return call(intrinsic::fptosi_sat, in_, {b.getInt32Ty(), x->getType()});
      case Op::bit_cast: return b.CreateBitCast(x, type_of(b, instruction_.results[0].type));
      case Op::widen: return b.CreateSExt(x, b.getInt64Ty());
      case Op::narrow: return b.CreateTrunc(x, b.getInt32Ty());
      case Op::concatenate: return b.CreateBitCast(join(in_), b.getInt64Ty());
      case Op::pack: return b.CreateBitCast(b.CreateFPTrunc(join(in_), vector_of(half_type(), 2)), b.getInt32Ty());
      case Op::permute: return call(intrinsic::amdgcn_perm, {in_[1], x, digits_as_bytes(y)});
      case Op::push_bytes: return push_bytes();
      case Op::unpack:
        if (is_fp8(attributes_.dtype)) return call(intrinsic::amdgcn_cvt_f32_fp8, {x, b.getInt32(attributes_.index)});
        return b.CreateFPExt(b.CreateExtractElement(b.CreateBitCast(x, vector_of(half_type(), 2)), attributes_.index),
                             b.getFloatTy());
      default: internal_error("no AMDGCN for {}", describe(instruction_.op).name);
    }
  }

  // AMD's emulator clears the upper half when it converts into the lower one, so nothing is left there to be kept.
  Value* push_bytes() const {
    Value* unused = llvm::PoisonValue::get(builder_.getInt32Ty());
    Value* pair = call(intrinsic::amdgcn_cvt_pk_fp8_f32, {in_[0], in_[1], unused, builder_.getFalse()});
    return call(intrinsic::amdgcn_perm, {in_[2], pair, digits_as_bytes(builder_.getInt32(ir::low_halves))});
  }

  // Gives each of a word's four lowest hexadecimal digits a byte of its own.
  Value* digits_as_bytes(Value* digits) const {
    const auto spread = [&](Value* bits, int shift, std::uint32_t mask) {
      return builder_.CreateAnd(builder_.CreateOr(bits, builder_.CreateShl(bits, shift)), mask);
    };
    return spread(spread(digits, 8, 0x00ff00ff), 4, 0x0f0f0f0f);
  }

  Value* lane() const {
    return builder_.CreateAnd(call(intrinsic::amdgcn_workitem_id_x, {}), context_.target.lanes - 1);
  }

  Value* shuffle(Value* from_lane) const {
    Value* source = builder_.CreateShl(from_lane, 2);
    Value* word = builder_.CreateBitCast(in_[0], builder_.getInt32Ty());
    return builder_.CreateBitCast(call(intrinsic::amdgcn_ds_bpermute, {source, word}), in_[0]->getType());
  }

  // Fences with the scope of a workgroup would also wait for CDNA's prefetches, so there they only restrain the
  // compiler. RDNA needs that scope, since a block's waves may have different caches.
  void barrier(intrinsic::ID id) const {
    const bool whole_block = id == intrinsic::amdgcn_s_barrier;
    const bool is_wide = whole_block && !context_.target.has(ir::Feature::warp_loads);
    const llvm::SyncScope::ID scope = builder_.getContext().getOrInsertSyncScopeID(is_wide ? "workgroup" : "wavefront");
    builder_.CreateFence(llvm::AtomicOrdering::Release, scope);
    if (whole_block) wait_before_barrier();
    call(id, {});
    builder_.CreateFence(llvm::AtomicOrdering::Acquire, scope);
  }

  // RDNA's fence should bring this wait. But at the top of a loop, LLVM 22 drops it if only the back edge needs it.
  void wait_before_barrier() const {
    if (context_.target.has(ir::Feature::warp_loads)) {
      call(intrinsic::amdgcn_s_waitcnt, {builder_.getInt32(wait_for(any_global, 0))});
      return;
    }
    const char* waits = context_.target.name.starts_with("gfx11") ? "s_waitcnt lgkmcnt(0)\n\ts_waitcnt_vscnt null, 0x0"
                                                                  : "s_wait_dscnt 0x0\n\ts_wait_storecnt 0x0";
    builder_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(builder_.getVoidTy(), false), waits, "~{memory}",
                                             /*hasSideEffects=*/true));
  }

  void wait_for_copies() const {
    if (!context_.waits.contains(&instruction_)) return;
    call(intrinsic::amdgcn_s_waitcnt, {builder_.getInt32(wait_for(context_.waits.at(&instruction_), any_shared))});
  }

  Value* beside_prefetches(Value* access) const {
    llvm::cast<llvm::Instruction>(access)->setMetadata(llvm::LLVMContext::MD_noalias, context_.prefetches);
    return access;
  }

  // The buffer resource is given nearly the greatest length possible. A lane gets zeros by asking for an offset past
  // its end.
  void load_to_shared() const {
    constexpr std::uint32_t length = 0xfffffff0;
    constexpr int whole_words = 0x27000;
    Value* none = builder_.getInt32(0);
    Value* base = builder_.CreateIntToPtr(call(intrinsic::amdgcn_readfirstlane, {in_[1]}, in_[1]->getType()),
                                          builder_.getPtrTy(global_space));
    Value* buffer = call(intrinsic::amdgcn_make_buffer_rsrc,
                         {base, builder_.getInt16(0), builder_.getInt64(length), builder_.getInt32(whole_words)},
                         {builder_.getPtrTy(buffer_space), base->getType()});
    Value* offset = builder_.CreateSelect(in_[3], in_[2], builder_.getInt32(length));
    Value* load = call(intrinsic::amdgcn_raw_ptr_buffer_load_lds,
                       {buffer, shared_pointer(), builder_.getInt32(attributes_.bytes), offset, none, none, none});
    llvm::cast<llvm::Instruction>(load)->setMetadata(llvm::LLVMContext::MD_alias_scope, context_.prefetches);
    // Merging the last loads of a branch's two arms would cost a move in each.
    llvm::cast<llvm::CallInst>(load)->setCannotMerge();
  }

  // The barrier binds only LLVM's last scheduler. Without the fence, earlier passes would gather reads across it.
  void schedule_fence() const {
    if (context_.target.has(ir::Feature::wmma))
      builder_.CreateFence(llvm::AtomicOrdering::AcquireRelease, llvm::SyncScope::SingleThread);
    call(intrinsic::amdgcn_sched_barrier, {builder_.getInt32(arithmetic_instructions)});
  }

  void schedule_group() const {
    constexpr std::array masks{matrix_instructions, transcendental_instructions};
    call(intrinsic::amdgcn_sched_group_barrier,
         {builder_.getInt32(masks.at(attributes_.index)), builder_.getInt32(attributes_.count), builder_.getInt32(0)});
  }

  Value* global_pointer() const {
    Value* base = builder_.CreateIntToPtr(in_[0], builder_.getPtrTy(global_space));
    return builder_.CreatePtrAdd(base, builder_.getInt64(instruction_.displacement));
  }

  Value* shared_pointer() const {
    const int constant = instruction_.displacement - context_.kernel.buffers[attributes_.buffer].offset;
    return builder_.CreatePtrAdd(builder_.CreatePtrAdd(context_.buffers[attributes_.buffer], in_[0]),
                                 builder_.getInt32(constant));
  }

  Value* load(Value* pointer) const {
    llvm::Type* type = attributes_.bytes < 4 ? builder_.getIntNTy(8 * attributes_.bytes)
                                             : vector_of(builder_.getInt32Ty(), attributes_.bytes / 4);
    return builder_.CreateAlignedLoad(type, pointer, llvm::Align(attributes_.bytes));
  }

  Value* store(Value* pointer, std::size_t first_word) const {
    Value* bits = attributes_.bytes < 4
                      ? builder_.CreateTrunc(in_[first_word], builder_.getIntNTy(8 * attributes_.bytes))
                      : join(std::span(in_).subspan(first_word));
    return builder_.CreateAlignedStore(bits, pointer, llvm::Align(attributes_.bytes));
  }

  // Runs `access` only in the lanes where the condition holds. The result is its value there, and zeros elsewhere.
  Value* guarded(Value* condition, llvm::function_ref<Value*()> access) const {
    if (condition == builder_.getTrue()) return access();
    llvm::BasicBlock* before = builder_.GetInsertBlock();
    llvm::BasicBlock* inside = llvm::BasicBlock::Create(builder_.getContext(), "access", before->getParent());
    llvm::BasicBlock* after = llvm::BasicBlock::Create(builder_.getContext(), "accessed", before->getParent());
    builder_.CreateCondBr(condition, inside, after);
    builder_.SetInsertPoint(inside);
    Value* value = access();
    builder_.CreateBr(after);
    builder_.SetInsertPoint(after);
    if (value->getType()->isVoidTy()) return nullptr;
    llvm::PHINode* merged = builder_.CreatePHI(value->getType(), 2);
    merged->addIncoming(value, inside);
    merged->addIncoming(llvm::Constant::getNullValue(value->getType()), before);
    return merged;
  }

  // The metadata promises that the memory isn't fine-grained and that the denormal mode doesn't matter, which holds for
  // ordinary device memory. Without it, LLVM would use a compare-and-swap loop.
  Value* atomic(llvm::AtomicRMWInst::BinOp operation, Value* addend) const {
    llvm::LLVMContext& context = builder_.getContext();
    llvm::AtomicRMWInst* add =
        builder_.CreateAtomicRMW(operation, global_pointer(), addend, llvm::Align(4), llvm::AtomicOrdering::Monotonic,
                                 context.getOrInsertSyncScopeID("agent"));
    for (const char* promise : {"amdgpu.no.fine.grained.memory", "amdgpu.ignore.denormal.mode"}) {
      add->setMetadata(promise, llvm::MDNode::get(context, {}));
    }
    return add;
  }

  Value* mfma() const {
    const std::span<Value* const> factors = std::span(in_).subspan(4);
    const std::size_t words = factors.size() / 2;
    const bool f16 = attributes_.dtype == DType::f16;
    intrinsic::ID id = f16 ? intrinsic::amdgcn_mfma_f32_16x16x16f16 : intrinsic::amdgcn_mfma_f32_16x16x16bf16_1k;
    if (words == 4) id = f16 ? intrinsic::amdgcn_mfma_f32_16x16x32_f16 : intrinsic::amdgcn_mfma_f32_16x16x32_bf16;
    llvm::Type* type = vector_of(f16 || words == 4 ? half_type() : builder_.getInt16Ty(), 2 * words);
    if (attributes_.dtype == DType::f32) {
      id = intrinsic::amdgcn_mfma_f32_16x16x4f32;
      type = builder_.getFloatTy();
    }
    if (is_fp8(attributes_.dtype)) {
      id = intrinsic::amdgcn_mfma_f32_16x16x32_fp8_fp8;
      type = builder_.getInt64Ty();
    }
    Value* a = builder_.CreateBitCast(join(factors.first(words)), type);
    Value* b = builder_.CreateBitCast(join(factors.last(words)), type);
    Value* no_broadcast = builder_.getInt32(0);
    return call(id, {a, b, join(std::span(in_).first(4)), no_broadcast, no_broadcast, no_broadcast});
  }

  Value* wmma() const {
    Value* sums = join(std::span(in_).first(instruction_.results.size()));
    const std::span<Value* const> factors = std::span(in_).subspan(instruction_.results.size());
    const std::size_t words = factors.size() / 2;
    const bool f16 = attributes_.dtype == DType::f16;
    intrinsic::ID id = f16 ? intrinsic::amdgcn_wmma_f32_16x16x16_f16 : intrinsic::amdgcn_wmma_f32_16x16x16_bf16;
    llvm::Type* type = vector_of(f16 ? half_type() : builder_.getInt16Ty(), 2 * words);
    if (is_fp8(attributes_.dtype)) {
      id = intrinsic::amdgcn_wmma_f32_16x16x16_fp8_fp8;
      type = vector_of(builder_.getInt32Ty(), words);
    }
    Value* a = builder_.CreateBitCast(join(factors.first(words)), type);
    Value* b = builder_.CreateBitCast(join(factors.last(words)), type);
    return call(id, {a, b, sums}, {sums->getType(), type});
  }

  const InstructionContext& context_;
  llvm::IRBuilder<>& builder_;
  const ir::Instruction& instruction_;
  const ir::Attributes& attributes_;
  const Values& in_;
};

}  // namespace

llvm::Type* type_of(llvm::IRBuilder<>& builder, ir::Type type) {
  switch (type) {
    case ir::Type::pred: return builder.getInt1Ty();
    case ir::Type::i32: return builder.getInt32Ty();
    case ir::Type::i64: return builder.getInt64Ty();
    default: return builder.getFloatTy();
  }
}

Values lower_instruction(const InstructionContext& context, const ir::Instruction& instruction,
                         const Values& operands) {
  return Lowering(context, instruction, operands).run();
}

}  // namespace attnjit::amdgcn
