#include "ir/function_builder.hpp"

#include <algorithm>

#include "ir/verifier.hpp"
#include "support/error.hpp"

namespace attnjit::ir {

Operand FunctionBuilder::new_register(Type type, bool variable) {
  function_.registers.push_back({type, variable});
  definitions_.push_back(0);
  return {.type = type, .id = static_cast<int>(function_.registers.size()) - 1};
}

void FunctionBuilder::append(Instruction instruction) {
  verify(instruction, target_);
  track_scope(instruction.op);
  for (const Operand& result : instruction.results) definitions_[result.id] = function_.body.size();
  function_.body.push_back(std::move(instruction));
}

std::vector<Value> FunctionBuilder::emit(Op op, const std::vector<Type>& results, const std::vector<Value>& operands,
                                         const Attributes& attributes, int displacement) {
  Instruction instruction{.op = op, .attributes = attributes, .displacement = displacement};
  std::vector<Value> values;
  values.reserve(results.size());
  for (const Type type : results) values.emplace_back(this, instruction.results.emplace_back(new_register(type)));
  instruction.operands.reserve(operands.size());
  for (const Value& operand : operands) instruction.operands.push_back(own(operand));
  append(std::move(instruction));
  return values;
}

Value FunctionBuilder::reuse_or_emit(Op op, Type result, const std::vector<Value>& operands,
                                     const Attributes& attributes) {
  Expression expression{op, {}, attributes};
  for (std::size_t n = 0; n < operands.size(); ++n) std::get<1>(expression).at(n) = own(operands[n]);
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(expression); found != scope.end()) return {this, found->second};
  }
  const Value value = emit(op, {result}, operands, attributes)[0];
  scopes_.back().emplace(expression, value.operand());
  return value;
}

Value FunctionBuilder::declare(Parameter parameter, Type type) {
  std::vector<Parameter>& all = function_.parameters;
  const auto index = static_cast<int>(std::ranges::find(all, parameter.name, &Parameter::name) - all.begin());
  if (index == std::ssize(all)) all.push_back(parameter);
  ensure(all[index].source == parameter.source, "two parameters are named {}", parameter.name);
  return reuse_or_emit(Op::parameter, type, {}, {.index = index});
}

Operand FunctionBuilder::own(const Value& value) const {
  ensure(value.is_constant() || value.builder() == this, "a value of one function is used in another");
  return value.operand();
}

void FunctionBuilder::track_scope(Op op) {
  if (op == Op::begin_else || op == Op::end_if || op == Op::end_loop) {
    ensure(scopes_.size() > 1, "{} closes nothing", describe(op).name);
    scopes_.pop_back();
  }
  if (op == Op::begin_if || op == Op::begin_else || op == Op::begin_loop) scopes_.emplace_back();
}

}  // namespace attnjit::ir
