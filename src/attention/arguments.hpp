// A call's tensors and sizes, carried from the host's recipe into a kernel.
//
// The recipe's inputs are named "TENSOR.data", "TENSOR.shape.AXIS" and "TENSOR.stride.AXIS" (in bytes), "scale" and
// "multiprocessors". A tensor that isn't given has a null address.
#pragma once

#include <string>

#include "attention/variant.hpp"
#include "tile/global_copy.hpp"
#include "tile/tensor_copy.hpp"

namespace attnjit::attention {

using ir::Value;
using ir::Variable;

/// A kernel under construction, with the program whose recipe feeds it.
struct KernelContext {
  ir::ProgramBuilder& program;
  ir::Builder& builder;
  Variant variant;
  Tiling tiling;
};

struct Sizes {
  Value batch;
  Value heads;
  Value kv_heads;
  Value queries;
  Value keys;
  /// Query heads for each KV head.
  Value group;

  /// As values of the recipe.
  static Sizes on_host(ir::ProgramBuilder& program);

  /// The same, as parameters of a kernel.
  Sizes pass_to(ir::Builder& builder) const;
};

/// One head of one sequence.
struct Head {
  Value batch;
  Value index;
};

/// A [batch, row, head, column] tensor, for a kernel's own loads and stores.
class StridedTensor {
 public:
  StridedTensor(const KernelContext& context, const std::string& name);

  tile::GlobalMatrix operator[](const Head& head) const;

 private:
  Value data_;
  Value rows_;
  std::array<Value, 4> strides_;
};

/// The same, for TMA.
class MappedTensor {
 public:
  MappedTensor(const KernelContext& context, const std::string& name, tile::Offset box);

  tile::MappedMatrix operator[](const Head& head) const { return {map_, {head.index, head.batch}}; }

 private:
  tile::TileMap map_;
};

/// A [batch, head, row] tensor of float32.
class RowTensor {
 public:
  RowTensor(const KernelContext& context, const std::string& name);

  Value given() const { return data_ != 0; }
  Value address(const Head& head, const Value& row) const;

 private:
  Value data_;
  std::array<Value, 3> strides_;
};

}  // namespace attnjit::attention
