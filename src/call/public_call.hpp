// Turning the public structs of tensors into a list.
#pragma once

#include <array>

#include "attention/problem/tensor_fields.hpp"
#include "call/call.hpp"

namespace attnjit::detail {

/// Calls of one job list the same built-in tensors in the same order, and then those of the functions with their
/// gradients. A call lives on the stack, and refers to the names in the struct that it was made from.
class Call {
 public:
  explicit Call(const ForwardTensors& tensors);
  explicit Call(const BackwardTensors& tensors);
  explicit Call(const MergeTensors& tensors);
  explicit Call(const AppendTensors& tensors);
  /// Makes a call of `find_block_mask`.
  Call(const ForwardTensors& tensors, const Tensor& block_mask);
  /// Makes a call with no tensors given, but with places for `indexed` tensors of the functions. It stands for any call
  /// of its pass.
  static Call signature(Pass pass, std::size_t indexed);

  operator CallTensors() const { return {storage_.tensors.data(), size_}; }

 private:
  void add(const attention::AnyTensor& id, std::string_view name, const auto& view, attention::Role role);
  void add(Job job, TensorId id, const auto& view);
  void add_fields(Job job, const auto& tensors);
  void add_function_tensor(std::size_t index, std::string_view name, const ConstTensor& view, const Tensor& gradient);
  void add_function_tensors(const Extras& extras, const std::map<std::string, Tensor>& gradients = {});

  // The union keeps the array from being initialised, since most of it is never used.
  union Storage {
    Storage() {}  // NOLINT(modernize-use-equals-default)
    std::array<NamedTensor, max_call_tensors> tensors;
  } storage_;
  std::size_t size_ = 0;
};

}  // namespace attnjit::detail
