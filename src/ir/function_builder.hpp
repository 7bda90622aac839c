// A FunctionBuilder appends instructions to a function. It checks each as it comes, and reuses common subexpressions.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "ir/program.hpp"
#include "ir/value.hpp"

namespace attnjit::ir {

class FunctionBuilder {
 public:
  FunctionBuilder(Function& function, const TargetInfo& target) : function_(function), target_(target) {}
  FunctionBuilder(const FunctionBuilder&) = delete;
  FunctionBuilder& operator=(const FunctionBuilder&) = delete;

  const TargetInfo& target() const { return target_; }

  Operand new_register(Type type, bool variable = false);

  /// Throws InternalError if the instruction doesn't fit its row of the operation table.
  void append(Instruction instruction);

  std::vector<Value> emit(Op op, const std::vector<Type>& results, const std::vector<Value>& operands,
                          const Attributes& attributes = {}, int displacement = 0);

  /// Emits an arithmetic or invariant operation, unless the result of an identical one is in scope, which it then
  /// returns.
  Value reuse_or_emit(Op op, Type result, const std::vector<Value>& operands, const Attributes& attributes = {});

  /// Declares a parameter, unless it has been already, and reads it.
  Value declare(Parameter parameter, Type type);

  /// Returns the operand of a value, which must be a constant or come from this builder.
  Operand own(const Value& value) const;

  const Instruction& definition(const Operand& operand) const { return function_.body[definitions_[operand.id]]; }

 private:
  using Expression = std::tuple<Op, std::array<Operand, 3>, Attributes>;

  void track_scope(Op op);

  Function& function_;
  const TargetInfo& target_;
  std::vector<std::size_t> definitions_;
  /// Each open region has a map of the expressions that were computed in it.
  std::vector<std::map<Expression, Operand>> scopes_{1};
};

}  // namespace attnjit::ir
