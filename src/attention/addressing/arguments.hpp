// A call's numbers and small tensors, carried from the host's recipe into a kernel.
//
// The recipe's inputs are named "TENSOR.data", "TENSOR.shape.AXIS" and "TENSOR.stride.AXIS", or after a number of the
// call, such as "scale". Strides are in bytes. Every tensor has four axes: one that was given with fewer gets leading
// axes of length 1. An axis of length 1 has a stride of 0, and a tensor that isn't given has a null address.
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

  /// Returns how many multiprocessors the grid is for, as a value of the recipe. Those of a cluster count as one.
  Value multiprocessors() const {
    const Value all = program.input("multiprocessors", ir::Type::i32);
    return tiling.cluster == 1 ? all : max(all / tiling.cluster, 1);
  }

  Widths widths() const { return {variant, tiling, builder.target()}; }

  /// Passes a condition of the recipe to the kernel.
  Value flag(std::string name, const Value& on_host) const {
    return builder.parameter(std::move(name), select(on_host, 1, 0)) != 0;
  }

  /// Passes a number of the call, such as "scale", to the kernel, and returns that parameter.
  Value number(std::string_view name, ir::Type type) const {
    return builder.parameter(std::string(name), program.input(std::string(name), type));
  }
};

constexpr int tensor_axes = 4;

/// A tensor's address, shape and strides, as values of the recipe or as parameters of a kernel.
struct TensorArguments {
  TensorArguments(ir::ProgramBuilder& program, const AnyTensor& tensor);
  TensorArguments(const KernelContext& context, const AnyTensor& tensor);

  /// Returns an element's address. The indices are those of the tensor's last axes, and are not checked.
  Value address(const std::vector<Value>& indices) const;
  /// Returns an index for each of the four axes, clamped to the tensor's shape. Missing leading indices become 0.
  std::vector<Value> clamped(const std::vector<Value>& indices) const;

  Value data;
  std::array<Value, tensor_axes> shape;
  std::array<Value, tensor_axes> strides;
  Value has_elements = true;
};

/// Loads one element as a float, a predicate, or an integer of 32 or 64 bits. Lanes in which `condition` is false get
/// zero.
Value load_element(ir::Builder& builder, const Value& address, DType dtype, const Value& condition);
/// Rounds a float to a floating type or to i8 and stores it, in the lanes where `condition` is true.
void store_element(ir::Builder& builder, const Value& address, const Value& number, DType dtype,
                   const Value& condition);

/// Reads elements of the call's optional tensors, and loads each element only once. It remembers the values, so it must
/// not outlive the region of the IR (such as a loop's body) that it is used in.
class Lookup {
 public:
  explicit Lookup(const KernelContext& context) : context_(context) {}

  /// Reads one element. Indices are clamped, and an empty tensor reads as zero. An i64 of a built-in tensor, such as a
  /// length or a page number, saturates to an i32.
  Value operator()(const AnyTensor& tensor, const std::vector<Value>& indices);
  /// Reads the element that an expression loads.
  Value operator()(const expr::Node& load, const std::vector<Value>& indices) {
    return (*this)(tensor_named(load.name), indices);
  }
  /// Reads an element whose indices all lanes agree on, and tells the compiler that the result is uniform.
  Value uniform(const AnyTensor& tensor, const std::vector<Value>& indices);

 private:
  Value load(const AnyTensor& tensor, const Value& address, const Value& has_elements) const;

  const KernelContext& context_;
  std::map<AnyTensor, TensorArguments> tensors_;
  std::map<ir::Operand, Value> elements_;
};

}  // namespace attnjit::attention
