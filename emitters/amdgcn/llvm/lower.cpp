#include "emitters/amdgcn/llvm/lower.hpp"

#include <llvm/IR/MDBuilder.h>

#include "emitters/amdgcn/llvm/instructions.hpp"
#include "emitters/amdgcn/llvm/waits.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"

namespace attnjit::amdgcn {
namespace {

using ir::Op;

constexpr int shared_space = 3;
constexpr int shared_alignment = 16;
// This many threads put one wave on each of a compute unit's four SIMDs.
constexpr int simd_threads = 256;

llvm::MDNode* new_alias_scope(llvm::LLVMContext& context, const char* name) {
  llvm::MDBuilder metadata(context);
  return llvm::MDNode::get(context,
                           metadata.createAnonymousAliasScope(metadata.createAnonymousAliasScopeDomain(), name));
}

// Turns a kernel's regions into basic blocks and its variables into allocas, which LLVM promotes to registers.
class KernelLowering {
 public:
  KernelLowering(const ir::Kernel& kernel, const ir::TargetInfo& target, llvm::Module& module)
      : kernel_(kernel),
        builder_(module.getContext()),
        context_{builder_,
                 kernel,
                 target,
                 {},
                 copies_left_by_waits(kernel),
                 new_alias_scope(module.getContext(), "prefetches")},
        function_(declare(module)) {
    builder_.SetInsertPoint(new_block("entry"));
    for (const ir::Register& each : kernel.registers) {
      registers_.push_back(each.variable ? builder_.CreateAlloca(type_of(builder_, each.type)) : nullptr);
    }
    for (const ir::SharedBuffer& buffer : kernel.buffers) context_.buffers.push_back(declare(buffer, module));
  }

  void run() {
    for (const ir::Instruction& instruction : kernel_.body) {
      Values operands;
      operands.reserve(instruction.operands.size());
      for (const ir::Operand& operand : instruction.operands) operands.push_back(read(operand));
      if (follow_control(instruction.op, operands)) continue;
      const Values results = instruction.op == Op::parameter ? Values{function_->getArg(instruction.attributes.index)}
                                                             : lower_instruction(context_, instruction, operands);
      for (std::size_t n = 0; n < results.size(); ++n) write(instruction.results[n], results[n]);
    }
    builder_.CreateRetVoid();
  }

 private:
  struct Region {
    /// For a loop, this is the block that it goes back to. For a branch, it is null.
    llvm::BasicBlock* top;
    llvm::BasicBlock* after;
  };

  llvm::Function* declare(llvm::Module& module) {
    std::vector<llvm::Type*> types;
    types.reserve(kernel_.parameters.size());
    for (const ir::Parameter& parameter : kernel_.parameters) types.push_back(type_of(builder_, parameter.source.type));
    llvm::Function* function = llvm::Function::Create(llvm::FunctionType::get(builder_.getVoidTy(), types, false),
                                                      llvm::Function::ExternalLinkage, kernel_.name, module);
    for (llvm::Argument& argument : function->args()) argument.setName(kernel_.parameters[argument.getArgNo()].name);
    function->setCallingConv(llvm::CallingConv::AMDGPU_KERNEL);
    function->addFnAttr(llvm::Attribute::NoUnwind);
    function->addFnAttr(llvm::Attribute::Convergent);
    function->addFnAttr("amdgpu-flat-work-group-size", fmt::format("{0},{0}", kernel_.threads));
    function->addFnAttr("uniform-work-group-size", "true");
    // Allowing no accumulation registers keeps the MFMAs' results in ordinary ones, where the softmax can use them with
    // no copies.
    function->addFnAttr("amdgpu-agpr-alloc", "0");
    // The number of waves is capped, since LLVM would otherwise save registers for more of them by reading LDS only
    // just before each use.
    if (context_.target.has(ir::Feature::mfma) &&
        std::ranges::count(kernel_.body, Op::schedule_fence, &ir::Instruction::op) > 0) {
      function->addFnAttr("amdgpu-waves-per-eu",
                          fmt::format("1,{}", std::max(ceil_div(kernel_.threads, simd_threads), 2)));
    }
    // In IEEE mode, each operand of a maximum would cost an instruction to quiet a signalling NaN.
    function->addFnAttr("amdgpu-ieee", "false");
    return function;
  }

  // Giving each buffer a global of its own tells LLVM that the buffers don't alias.
  llvm::GlobalVariable* declare(const ir::SharedBuffer& buffer, llvm::Module& module) {
    if (buffer.bytes == 0) return nullptr;
    llvm::Type* type = llvm::ArrayType::get(builder_.getInt8Ty(), buffer.bytes);
    auto* global = new llvm::GlobalVariable(module, type, false, llvm::GlobalValue::InternalLinkage,
                                            llvm::PoisonValue::get(type), kernel_.name + "." + buffer.name, nullptr,
                                            llvm::GlobalValue::NotThreadLocal, shared_space);
    global->setAlignment(llvm::Align(shared_alignment));
    return global;
  }

  llvm::Value* read(const ir::Operand& operand) {
    llvm::Type* type = type_of(builder_, operand.type);
    if (!operand.is_constant()) {
      llvm::Value* held = registers_[operand.id];
      return kernel_.registers[operand.id].variable ? builder_.CreateLoad(type, held) : held;
    }
    if (operand.type == ir::Type::f32) return llvm::ConstantFP::get(type, ir::to_float(operand.bits));
    return llvm::ConstantInt::get(type, operand.bits, operand.type != ir::Type::pred);
  }

  void write(const ir::Operand& result, llvm::Value* value) {
    if (kernel_.registers[result.id].variable) {
      builder_.CreateStore(value, registers_[result.id]);
    } else {
      registers_[result.id] = value;
    }
  }

  llvm::BasicBlock* new_block(const char* name) {
    return llvm::BasicBlock::Create(builder_.getContext(), name, function_);
  }

  // Ends the current block with a jump to `target`, and goes on in `next`.
  llvm::BranchInst* jump(llvm::BasicBlock* target, llvm::BasicBlock* next) {
    llvm::BranchInst* branch = builder_.CreateBr(target);
    next->moveAfter(builder_.GetInsertBlock());
    builder_.SetInsertPoint(next);
    return branch;
  }

  // The builder has already unrolled every loop that should be, so LLVM is told to leave the rest rolled.
  void forbid_unrolling(llvm::BranchInst* back_edge) {
    llvm::LLVMContext& context = builder_.getContext();
    llvm::MDNode* option = llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
    llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, option});
    loop->replaceOperandWith(0, loop);
    back_edge->setMetadata(llvm::LLVMContext::MD_loop, loop);
  }

  bool follow_control(Op op, const Values& operands) {
    if (op == Op::begin_if) {
      llvm::BasicBlock* then = new_block("then");
      regions_.push_back({nullptr, new_block("after")});
      builder_.CreateCondBr(operands[0], then, regions_.back().after);
      builder_.SetInsertPoint(then);
    } else if (op == Op::begin_else) {
      llvm::BasicBlock* otherwise = std::exchange(regions_.back().after, new_block("after"));
      jump(regions_.back().after, otherwise);
    } else if (op == Op::begin_loop) {
      regions_.push_back({new_block("loop"), new_block("done")});
      jump(regions_.back().top, regions_.back().top);
    } else if (op == Op::break_if) {
      const auto loop = std::ranges::find_if(regions_.rbegin(), regions_.rend(),
                                             [](const Region& region) { return region.top != nullptr; });
      llvm::BasicBlock* stay = new_block("stay");
      builder_.CreateCondBr(operands[0], loop->after, stay);
      builder_.SetInsertPoint(stay);
    } else if (op == Op::end_if || op == Op::end_loop) {
      const Region region = regions_.back();
      regions_.pop_back();
      llvm::BranchInst* branch = jump(op == Op::end_loop ? region.top : region.after, region.after);
      if (op == Op::end_loop) forbid_unrolling(branch);
    } else {
      return false;
    }
    return true;
  }

  const ir::Kernel& kernel_;
  llvm::IRBuilder<> builder_;
  InstructionContext context_;
  llvm::Function* function_;
  /// For each register of the IR, this holds its LLVM value, or its alloca if it is a variable.
  Values registers_;
  std::vector<Region> regions_;
};

}  // namespace

void lower(const ir::Program& program, llvm::Module& module) {
  for (const ir::Kernel& kernel : program.kernels) KernelLowering(kernel, *program.target, module).run();
}

}  // namespace attnjit::amdgcn
