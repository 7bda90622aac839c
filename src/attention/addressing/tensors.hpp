// One head's rows of q, k, v, o, lse or a gradient, as the tile layer's copies take them.
#pragma once

#include "attention/addressing/sequences.hpp"
#include "tile/copy/global_copy.hpp"
#include "tile/copy/tensor_copy.hpp"

namespace attnjit::attention {

/// TMA takes pages whose size is a multiple of this.
constexpr int page_granule = 16;

/// The matrix of heads that share a tile, from that of each.
tile::GlobalMatrix interleaved(const Head& heads, const std::function<tile::GlobalMatrix(const Head&)>& matrix_of);

/// For a kernel's own loads and stores.
class StridedTensor {
 public:
  StridedTensor(const KernelContext& context, TensorId tensor, Access access = Access::read);

  tile::GlobalMatrix operator[](const Head& head) const;

 private:
  tile::GlobalMatrix single(const Head& head) const;

  /// Set if the tensor is paged.
  std::optional<KernelContext> pool_context_;
  TensorArguments arguments_;
  Side side_;
  Access access_;
  DType dtype_;
  std::optional<Value> columns_;
};

/// The same, for TMA.
class MappedTensor {
 public:
  /// A ragged tensor must lie within this many bytes.
  static constexpr std::int64_t max_ragged_bytes = std::int64_t{1} << 34;

  MappedTensor(const KernelContext& context, TensorId tensor, tile::Offset box, Access access = Access::read);

  tile::MappedMatrix operator[](const Head& head) const;
  /// For a pool: the `page_granule` rows from this key on.
  tile::MappedMatrix granule(const KernelContext& context, const Head& head, const Value& first_key) const;

 private:
  /// `count` rows from `first` on, and zeros after them.
  tile::MappedMatrix clipped(const Value& batch, const Value& first, const Value& count, const Value& head) const;

  TensorArguments arguments_;
  Side side_;
  Access access_;
  bool ragged_;
  tile::TileMap map_;
};

/// The indices of a query in a tensor shaped as lse.
inline std::vector<Value> row_indices(const Head& head, const Value& row) {
  return {head.sequence.batch, head.index, head.sequence.queries.first + row};
}

/// An optional tensor with a float for each query of each head.
class RowTensor {
 public:
  RowTensor(const KernelContext& context, TensorId tensor)
      : builder_(&context.builder), arguments_(context, tensor) {}

  Value given() const { return arguments_.data != 0; }
  /// Gives 0 if the tensor isn't given or the condition fails.
  Value load(const std::vector<Value>& indices, const Value& condition) const;
  void store(const std::vector<Value>& indices, const Value& number, const Value& condition) const;

 private:
  ir::Builder* builder_;
  TensorArguments arguments_;
};

}  // namespace attnjit::attention
