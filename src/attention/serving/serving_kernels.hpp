// The small kernels that an inference engine runs around forward.
#pragma once

#include "attention/addressing/arguments.hpp"

namespace attnjit::attention {

/// Gives each warp of the kernel one row of one head of a tensor, and sets the grid.
struct RowNumber {
  RowNumber(const KernelContext& context, TensorId tensor, int warps) {
    const TensorArguments host(context.program, tensor);
    const Value count = host.shape[0] * host.shape[1] * host.shape[2];
    context.builder.set_blocks((count + (warps - 1)) / warps);
    const Value number = context.builder.block_index() * warps + context.builder.warp();
    const std::array shape = TensorArguments(context, tensor).shape;
    exists = number < context.builder.parameter("rows", count);
    batch = number / shape[2] / shape[1];
    row = number / shape[2] % shape[1];
    head = number % shape[2];
  }

  Value exists, batch, row, head;
};

// The two builders below take each tensor's type from the variant's `tensors`.

/// Builds the kernel that merges two results, each an o with its lse.
void build_merge(ir::ProgramBuilder& program, const Variant& variant);
/// Builds the kernel that writes new keys and values into a cache, and rotates the keys and the queries if asked.
void build_append(ir::ProgramBuilder& program, const Variant& variant);

}  // namespace attnjit::attention
