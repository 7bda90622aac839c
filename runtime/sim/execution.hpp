// An Execution is one warp executing one instruction. This file also declares the units that it can hand the
// instruction to.
#pragma once

#include "runtime/sim/barriers.hpp"
#include "runtime/sim/fault.hpp"
#include "runtime/sim/launch.hpp"
#include "runtime/sim/shared_memory.hpp"
#include "runtime/sim/tensor_memory.hpp"
#include "runtime/sim/warp.hpp"

namespace attnjit::sim {

/// A block's own memory and barriers, which the other blocks of its cluster can reach too.
struct Storage {
  SharedMemory shared;
  Barriers barriers;
  std::optional<TensorMemory> tensor_memory{};
};

/// An Execution holds only references, so deferred work can keep a copy of it cheaply.
struct Execution {
  const ir::Instruction& instruction;
  Warp& warp;
  SharedMemory& shared;
  Barriers& barriers;
  Launch& launch;
  /// The storage of each block of the cluster, by rank.
  std::span<Storage> cluster;

  Lanes operand(int index) const { return warp.read(instruction.operands[index]); }
  ir::Word address(int lane) const { return operand(0)[lane] + instruction.displacement; }

  /// Returns the block that the lane's second operand names.
  Storage& peer(int lane) const {
    const ir::Word rank = operand(1)[lane];
    if (rank < 0 || rank >= std::ssize(cluster)) fault("out of bounds: the cluster has no block of rank {}", rank);
    return cluster[rank];
  }

  /// Describes `bytes` bytes of the instruction's buffer, which must be aligned to their size.
  SharedMemory::Range range(ir::Word address, int bytes) const {
    return {instruction.attributes.buffer, address, bytes, bytes};
  }

  /// Runs `work` when a wait on `queue` demands it. A fault in it names this instruction too.
  template <class Work>
  void defer(ir::Queue queue, Work work) const {
    warp.queue(queue).add([work = std::move(work), &code = launch.code, at = warp.position] {
      try {
        work();
      } catch (const Fault& problem) {
        fault("{}, in completing {}", problem.what(), code.describe(at));
      }
    });
  }
};

// These are defined in copy_unit.cpp.
void load_global(const Execution& execution);
void store_global(const Execution& execution);
void atomic_add(const Execution& execution);
void fetch_increment(const Execution& execution);
void send_signal(const Execution& execution);
bool has_signals(const Execution& execution);
void load_shared(const Execution& execution);
void store_shared(const Execution& execution);
void copy_async(const Execution& execution);
void load_to_shared(const Execution& execution);
void bulk_load(const Execution& execution);
void tensor_load(const Execution& execution);
void tensor_store(const Execution& execution);
void peer_store(const Execution& execution);

// These are defined in matrix_unit.cpp.
void load_matrix(const Execution& execution);
void store_matrix(const Execution& execution);
void mma(const Execution& execution);
void wgmma(const Execution& execution);

// This is defined in tensor_unit.cpp, and runs every operation on tensor memory.
void tcgen05(const Execution& execution, Storage& own);

// These are defined in amd_unit.cpp.
void load_transposed(const Execution& execution);
void mfma(const Execution& execution);
void wmma(const Execution& execution);

}  // namespace attnjit::sim
