// The gradients of tensors that the score function reads, such as the bias.
//
// Many scores may read one element, so their terms are added with atomics to float32 sums in the workspace.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

/// Adds one block of scores' terms to the sums. Terms that are known to belong to the same element are added together
/// first, to save atomics.
class TensorGradients {
 public:
  /// Where several thread blocks compute the same scores, as slices do, `enabled` must be true in only one of them.
  TensorGradients(const KernelContext& context, const BackwardPass& pass, const Value& enabled)
      : context_(context), pass_(pass), enabled_(enabled) {}

  /// Returns the address of the sum for one element of a tensor. The indices are clamped.
  Value address(const AnyTensor& tensor, const std::vector<Value>& indices) const;
  /// Returns the distance from one copy of a tensor's sums to the next.
  Value copy_bytes(const AnyTensor& tensor) const;
  /// Adds terms to the sums. Each term is the address of a sum, and the value to add to it.
  void add(const std::vector<std::pair<Value, Value>>& terms) const;

 private:
  const KernelContext& context_;
  const BackwardPass& pass_;
  Value enabled_;
};

// These add the kernels that clear the sums at the start of the pass, and round them into the gradients at its end.
void build_clear_tensor_sums(const BackwardPass& pass);
void build_convert_tensor_sums(const BackwardPass& pass);

}  // namespace attnjit::attention
