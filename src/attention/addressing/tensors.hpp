// One head's rows of q, k, v, o, lse or a gradient, as the tile layer's copies take them.
#pragma once

#include "attention/addressing/sequences.hpp"
#include "tile/copy/global_copy.hpp"
#include "tile/copy/tensor_copy.hpp"

namespace attnjit::attention {

/// Returns the first key that the window or the chunk lets a sequence's first query see.
Value first_needed_key(const KernelContext& context, const Sequence& sequence);

/// Returns the matrix in which the rows of heads that share a tile alternate, given a way to get each single head's.
tile::GlobalMatrix interleaved(Head heads, const std::function<tile::GlobalMatrix(const Head&)>& matrix_of);

/// Returns the address of a key's float in a tensor that is shaped as k without its last axis. It gives only places
/// whose keys are read. If the tensor has a further axis, `last` is its index.
Value address_for_key(const KernelContext& context, TensorId tensor, const Head& kv_head, const Value& key,
                      const std::optional<Value>& last = {});
/// Loads that float, or gives 0 for a key beyond the sequence's length.
Value load_for_key(const KernelContext& context, TensorId tensor, const Head& kv_head, const Value& key,
                   const std::optional<Value>& last = {});

/// Returns one head's matrix of the bias or of its gradient, with a row for each query and a column for each key.
tile::GlobalMatrix score_plane(const KernelContext& context, TensorId tensor, const Value& batch, const Value& head);

/// A tensor that a kernel moves with ordinary loads and stores. Indexing it with a head gives that head's matrix.
class StridedTensor {
 public:
  StridedTensor(const KernelContext& context, TensorId tensor, Access access = Access::read);

  tile::GlobalMatrix operator[](const Head& head) const;

 private:
  tile::GlobalMatrix single(const Head& head) const;

  /// This is set only if the tensor is paged, for looking up its pages.
  std::optional<KernelContext> pool_context_;
  TensorArguments arguments_;
  Side side_;
  Access access_;
  DType dtype_;
  std::optional<Value> columns_;
  Value piece_bytes_ = 0;
};

/// A tensor that a kernel moves with TMA, through a tensor map. Indexing it with a head gives that head's matrix.
class MappedTensor {
 public:
  /// A ragged tensor, one whose sequences' lengths are read on the device, must span less than this many units. A unit
  /// is 16 bytes, or in a large pool this many, and all strides must be multiples of it.
  static constexpr std::int64_t max_ragged_units = std::int64_t{1} << 30;
  static constexpr int large_pool_unit = 64;

  MappedTensor(const KernelContext& context, TensorId tensor, tile::Offset box, Access access = Access::read,
               std::string_view suffix = "");

  tile::MappedMatrix operator[](const Head& head) const;
  /// Returns one box of keys that have to be looked up, from this row on.
  tile::MappedMatrix granule(const KernelContext& context, const Head& head, const Value& first_row) const;

 private:
  /// Returns a matrix of the `count` rows from `first` on. TMA reads any later rows as zeros.
  tile::MappedMatrix clipped(const Value& batch, const Value& first, const Value& count, const Value& head) const;

  TensorArguments arguments_;
  Side side_;
  Access access_;
  bool ragged_;
  int unit_;
  tile::TileMap map_;
};

/// Returns the indices of a query's element in a tensor that is shaped as lse.
inline std::vector<Value> row_indices(const Head& head, const Value& row) {
  return {head.sequence.batch, head.index, head.sequence.queries.first + row};
}

/// An optional tensor with a float for each query of each head.
class RowTensor {
 public:
  RowTensor(const KernelContext& context, TensorId tensor) : builder_(&context.builder), arguments_(context, tensor) {}

  Value given() const { return arguments_.data != 0; }
  /// Loads one float, or gives 0 if the tensor isn't given or the condition is false.
  Value load(const std::vector<Value>& indices, const Value& condition) const;
  void store(const std::vector<Value>& indices, const Value& number, const Value& condition) const;

 private:
  ir::Builder* builder_;
  TensorArguments arguments_;
};

}  // namespace attnjit::attention
