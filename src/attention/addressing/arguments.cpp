#include "attention/addressing/arguments.hpp"

#include <fmt/core.h>

#include "ir/quantised.hpp"

namespace attnjit::attention {

TensorArguments::TensorArguments(ir::ProgramBuilder& program, const AnyTensor& tensor) {
  const std::string name(name_of(tensor));
  data = program.input(name + ".data");
  for (int axis = 0; axis < tensor_axes; ++axis) {
    shape[axis] = program.input(fmt::format("{}.shape.{}", name, axis), ir::Type::i32);
    strides[axis] = program.input(fmt::format("{}.stride.{}", name, axis));
  }
}

TensorArguments::TensorArguments(const KernelContext& context, const AnyTensor& tensor)
    : TensorArguments(context.program, tensor) {
  const std::string name(name_of(tensor));
  ir::Builder& builder = context.builder;
  has_elements = builder.parameter(name + "_shortest", min(min(shape[0], shape[1]), min(shape[2], shape[3]))) > 0;
  data = builder.parameter(name + "_data", data);
  for (int axis = 0; axis < tensor_axes; ++axis) {
    shape[axis] = builder.parameter(fmt::format("{}_shape{}", name, axis), shape[axis]);
    strides[axis] = builder.parameter(fmt::format("{}_stride{}", name, axis), strides[axis]);
  }
}

Value TensorArguments::address(const std::vector<Value>& indices) const {
  Value result = data;
  for (std::size_t n = 0; n < indices.size(); ++n)
    result = result + indices[n] * strides[tensor_axes - indices.size() + n];
  return result;
}

std::vector<Value> TensorArguments::clamped(const std::vector<Value>& indices) const {
  std::vector<Value> result(tensor_axes - indices.size(), 0);
  for (const Value& index : indices)
    result.push_back(index.is(0) ? index : max(min(index, shape[result.size()] - 1), 0));
  return result;
}

Value load_element(ir::Builder& builder, const Value& address, DType dtype, const Value& condition) {
  const std::vector<Value> words =
      builder.load_global(address, dtype == DType::f32 ? ir::Type::f32 : ir::Type::i32, size_of(dtype), condition);
  if (dtype == DType::i64) return concatenate(words[0], words[1]);
  const Value& bits = words[0];
  if (is_floating(dtype) && dtype != DType::f32) return unpack(bits, 0, dtype);
  if (dtype == DType::i8) return (bits ^ 0x80) - 0x80;
  return dtype == DType::boolean ? bits != 0 : bits;
}

void store_element(ir::Builder& builder, const Value& address, const Value& number, DType dtype,
                   const Value& condition) {
  Value bits = number;
  if (dtype != DType::f32) bits = is_quantised(dtype) ? encode_byte(number, dtype) : pack(number, number, dtype);
  builder.store_global(address, {bits}, size_of(dtype), condition);
}

Value Lookup::operator()(const AnyTensor& tensor, const std::vector<Value>& indices) {
  const TensorArguments& arguments = tensors_.try_emplace(tensor, context_, tensor).first->second;
  const Value address = arguments.address(arguments.clamped(indices));
  if (const auto found = elements_.find(address.operand()); found != elements_.end()) return found->second;

  return elements_[address.operand()] = load(tensor, address, arguments.has_elements);
}

Value Lookup::load(const AnyTensor& tensor, const Value& address, const Value& has_elements) const {
  const Variant& variant = context_.variant;
  const DType dtype = variant.element_type(tensor);
  const auto load_if = [&](const Value& condition) {
    return load_element(context_.builder, address, dtype, condition);
  };
  if (dtype != DType::i64) return load_if(has_elements);
  if (std::holds_alternative<TensorId>(tensor)) return expr::converted(load_if(has_elements), expr::Type::integer);
  // A conditional load of two words for each score of a tile would spill registers, so this loads unconditionally where
  // it can. An empty tensor borrows the address of q or k, and eight bytes can safely be read there if those are
  // aligned.
  return variant.is_aligned(TensorId::q) && variant.is_aligned(TensorId::k) ? select(has_elements, load_if(true), 0)
                                                                            : load_if(has_elements);
}

Value Lookup::uniform(const AnyTensor& tensor, const std::vector<Value>& indices) {
  const Value element = (*this)(tensor, indices);
  return element.type() == ir::Type::pred ? context_.builder.any(element) : context_.builder.broadcast(element);
}

}  // namespace attnjit::attention
