// Merging two results of forward for the same queries and different keys.
#pragma once

#include "attnjit/device.hpp"
#include "attnjit/tensor.hpp"

namespace attnjit {

/// The tensors of `merge`. All have the shapes of forward's o and lse, packed or not. Each o may be f16, bf16 or f32.
struct MergeTensors {
  /// The two results to merge. A row whose lse is infinite counts as empty, and its o may hold anything.
  ConstTensor o_a{};
  ConstTensor lse_a{};
  ConstTensor o_b{};
  ConstTensor lse_b{};
  /// These receive the merged result, and may be the tensors of either input. `lse` is optional.
  Tensor o{};
  Tensor lse{};
};

struct MergeOptions {
  Stream stream = nullptr;
};

/// Gives the result of attending to both sets of keys. The first call with a given set of types compiles a kernel, and
/// later calls can be captured in a graph.
void merge(const Device& device, const MergeTensors& tensors, const MergeOptions& options = {});

}  // namespace attnjit
