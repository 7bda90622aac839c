// This file lists the operations of the IR. One table describes them, and drives the builder, the verifier and the
// printer.
#pragma once

#include <cstdint>
#include <string_view>

#include "ir/target.hpp"

namespace attnjit::ir {

enum class Op : std::uint8_t {
  // Arithmetic works lane by lane, and `evaluate` defines it.
  copy,
  add,
  subtract,
  multiply,
  divide,
  remainder,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  rotate_left,
  multiply_wide,
  less,
  less_equal,
  below,
  equal,
  not_equal,
  select,
  fma,
  abs,
  exp2,
  log2,
  reciprocal,
  sqrt,
  tanh,
  to_float,
  to_integer,
  bit_cast,
  widen,
  narrow,
  concatenate,
  pack,
  push_bytes,
  unpack,
  permute,

  // These tell a lane where it is, and what the launch gave it.
  thread_index,
  block_index,
  parameter,
  shared_base,

  // These work across the lanes of a warp.
  shuffle,
  shuffle_xor,
  broadcast,
  any,
  elect,
  sync_warp,

  // These read and write memory.
  load_global,
  peek_global,
  store_global,
  atomic_add,
  fetch_increment,
  load_shared,
  store_shared,
  load_matrix,
  store_matrix,
  load_transposed,

  // These start copies that take effect later, and wait for or fence asynchronous work.
  copy_async,
  load_to_shared,
  bulk_load,
  tensor_load,
  tensor_store,
  tensor_prefetch,
  prefetch,
  commit,
  wait,
  proxy_fence,

  // These drive the matrix units.
  mma,
  shallow_mma,
  wgmma,
  wgmma_fence,
  mfma,
  wmma,

  // These work on tensor memory.
  tcgen05_allocate,
  tcgen05_free,
  tcgen05_load,
  tcgen05_store,
  tcgen05_mma,
  tcgen05_commit,
  tcgen05_fence_before,
  tcgen05_fence_after,

  // These synchronise the warps of a block, or move registers between them.
  barrier_sync,
  barrier_arrive,
  mbarrier_init,
  mbarrier_arrive,
  mbarrier_arrive_after_copies,
  mbarrier_expect,
  mbarrier_wait,
  grow_registers,
  shrink_registers,

  // These reach the other blocks of a cluster.
  sync_cluster,
  peer_arrive,
  peer_store,

  // These order one block's accesses to global memory after another's.
  signal,
  await_signals,

  // These order a kernel after those ahead of it in the stream, and before the next.
  await_earlier,
  allow_later,
  // These hints change how fast a kernel runs, and never what it computes.
  schedule_group,
  schedule_fence,
  set_priority,
  // Control flow is structured, and is written as brackets in a flat list of instructions.
  begin_if,
  begin_else,
  end_if,
  begin_loop,
  break_if,
  end_loop,
  comment,
};

enum class Effect : std::uint8_t {
  /// The result depends only on the operands, so the instruction can be folded, reused and dropped freely.
  arithmetic,
  /// The result stays constant all through a thread's life, so the instruction can be reused and dropped freely.
  invariant,
  /// The result depends on memory or on other lanes, but the instruction changes nothing, so it is dropped if unused.
  observes,
  /// The instruction has an effect beyond its results, so it is always kept.
  acts,
};

struct OpInfo {
  Op op;
  std::string_view name;
  /// These two patterns have a letter for the type of each result and operand. The letters p, i, l and f are pred, i32,
  /// i64 and f32; w is i32 or f32; ? is anything. All of an instruction's N (number), I (integer), B (integer or pred)
  /// and A (any) are one type. A last letter followed by * stands for one or more of them.
  std::string_view results;
  std::string_view operands;
  Effect effect;
  /// This names the fields of Attributes that the operation reads.
  std::string_view attributes{};
  Feature feature = Feature::core;
  /// Whether every lane of the warp must execute it.
  bool whole_warp = false;
};

const OpInfo& describe(Op op);

/// Returns whether the operation writes shared memory by TMA's path, which only a proxy fence orders after earlier
/// loads.
inline bool is_refill(Op op) { return op == Op::tensor_load || op == Op::bulk_load || op == Op::peer_store; }
inline bool is_global_load(Op op) { return op == Op::load_global || op == Op::peek_global; }

}  // namespace attnjit::ir
