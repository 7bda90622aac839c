// Appending new keys and values to a cache, with an optional rotary embedding.
#pragma once

#include "attnjit/device.hpp"
#include "attnjit/tensor.hpp"

namespace attnjit {

/// Names that forward also has mean the same here, so one set of tensors serves both.
struct AppendTensors {
  /// [batch, rows, kv_heads, head_dim], or packed by `cu_seqlens_q`. In f16, bf16 or f32.
  ConstTensor new_k{};
  ConstTensor new_v{};
  /// The cache, in any floating type. A row whose place is outside it is dropped.
  Tensor k{};
  Tensor v{};
  /// The lengths with the new rows, which are each sequence's last.
  ConstTensor seqlens_k{};

  // The rest is optional.
  ConstTensor cu_seqlens_q{};
  ConstTensor page_table{};
  /// What is stored is divided by these.
  ConstTensor k_descale{};
  ConstTensor v_descale{};
  /// [positions, pairs]: the first `2 · pairs` columns of each new key are rotated by its position's angles.
  ConstTensor cos{};
  ConstTensor sin{};
  /// Queries to rotate likewise, one for each new key, and where to put them. The two may be the same.
  ConstTensor q{};
  Tensor rotated_q{};
};

struct AppendOptions {
  Stream stream = nullptr;
  /// Pair `n` is columns `2n` and `2n + 1`, as in GPT-J, instead of `n` and `n + pairs`, as in Llama.
  bool interleaved = false;
};

/// Compiles the first time that it sees these types. After that a graph can capture it.
void append(const Device& device, const AppendTensors& tensors, const AppendOptions& options = {});

}  // namespace attnjit
