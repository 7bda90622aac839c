// Merging two results of forward for the same queries and different keys.
#pragma once

#include "attnjit/device.hpp"
#include "attnjit/tensor.hpp"

namespace attnjit {

/// All are shaped as forward's o and lse, packed or not. Each o may be f16, bf16 or f32.
struct MergeTensors {
  /// Where an lse is infinite that side is empty, and its o may hold anything.
  ConstTensor o_a{};
  ConstTensor lse_a{};
  ConstTensor o_b{};
  ConstTensor lse_b{};
  /// These may be one side's own tensors. lse is optional.
  Tensor o{};
  Tensor lse{};
};

struct MergeOptions {
  Stream stream = nullptr;
};

/// Compiles the first time that it sees these types. After that a graph can capture it.
void merge(const Device& device, const MergeTensors& tensors, const MergeOptions& options = {});

}  // namespace attnjit
