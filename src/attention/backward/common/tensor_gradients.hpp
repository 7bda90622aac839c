// The gradients of tensors that the score function reads, such as the bias.
//
// Many scores may read one element, so they are added up with atomics in float32, in the workspace.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

/// Takes the terms of one block of scores, and adds those that it knows to be for one element together first.
class TensorGradients {
 public:
  /// Where several blocks compute the same scores, all but one must not be `enabled`.
  TensorGradients(const KernelContext& context, const BackwardPass& pass, const Value& enabled)
      : context_(context), pass_(pass), enabled_(enabled) {}

  /// Where the sum for this element is.
  Value address(const AnyTensor& tensor, const std::vector<Value>& indices) const;
  /// Each term is an address and what to add there.
  void add(const std::vector<std::pair<Value, Value>>& terms) const;

 private:
  const KernelContext& context_;
  const BackwardPass& pass_;
  Value enabled_;
};

// The kernels before and after.
void build_clear_tensor_sums(const BackwardPass& pass);
void build_convert_tensor_sums(const BackwardPass& pass);

}  // namespace attnjit::attention
