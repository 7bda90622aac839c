// A call's numbers and small tensors, carried from the host's recipe into a kernel.
//
// The recipe's inputs are named "TENSOR.data", "TENSOR.shape.AXIS" and "TENSOR.stride.AXIS" (in bytes), or after a
// number of the call, such as "scale". Every tensor has four axes, the first ones of length 1 if it was given with
// fewer. An axis of length 1 has a stride of 0, and a tensor that isn't given has a null address.
#pragma once

#include <array>
#include <map>
#include <string>

#include "attention/problem/tiling.hpp"
#include "attention/problem/variant.hpp"
#include "expr/evaluate.hpp"
#include "ir/builder.hpp"

namespace attnjit::attention {

using ir::Value;
using ir::Variable;

/// A kernel under construction, with the program whose recipe feeds it.
struct KernelContext {
  ir::ProgramBuilder& program;
  ir::Builder& builder;
  Variant variant;
  Tiling tiling;

  /// A number of the call, as a parameter.
  Value number(std::string_view name, ir::Type type) const {
    return builder.parameter(std::string(name), program.input(std::string(name), type));
  }
};

constexpr int tensor_axes = 4;

/// A tensor's address, shape and strides, as values of the recipe or as parameters of a kernel.
struct TensorArguments {
  TensorArguments(ir::ProgramBuilder& program, const AnyTensor& tensor);
  TensorArguments(const KernelContext& context, const AnyTensor& tensor);

  /// Indices count from the last axis back, and are not checked.
  Value address(const std::vector<Value>& indices) const;
  /// One for each axis, each the nearest that the tensor has.
  std::vector<Value> clamped(const std::vector<Value>& indices) const;

  Value data;
  std::array<Value, tensor_axes> shape;
  std::array<Value, tensor_axes> strides;
  Value has_elements = true;
};

/// Gives a float, a predicate, or an integer of the element's width; zero where the condition fails.
Value load_element(ir::Builder& builder, const Value& address, DType dtype, const Value& condition);
/// For a floating type.
void store_element(ir::Builder& builder, const Value& address, const Value& number, DType dtype,
                   const Value& condition);

/// Reads elements of the call's optional tensors, each once. It must not outlive the region that it is used in.
class Lookup {
 public:
  explicit Lookup(const KernelContext& context) : context_(context) {}

  /// Indices are clamped, and an empty tensor reads as zero. Lengths and page numbers of 64 bits saturate to an i32.
  Value operator()(const AnyTensor& tensor, const std::vector<Value>& indices);
  /// Reads the element that an expression loads.
  Value operator()(const expr::Node& load, const std::vector<Value>& indices) {
    return (*this)(tensor_named(load.name), indices);
  }
  /// The same for indices that all lanes agree on, which it tells the compiler.
  Value uniform(const AnyTensor& tensor, const std::vector<Value>& indices);

 private:
  Value load(const AnyTensor& tensor, const Value& address, const Value& has_elements) const;

  const KernelContext& context_;
  std::map<AnyTensor, TensorArguments> tensors_;
  std::map<ir::Operand, Value> elements_;
};

}  // namespace attnjit::attention
