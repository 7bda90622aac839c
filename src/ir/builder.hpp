// These builders make kernels and programs. They emit everything in the IR except arithmetic, which value.hpp covers.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/function_builder.hpp"
#include "ir/matrix_instructions.hpp"

namespace attnjit::ir {

/// An address in shared memory carries the index of the buffer that it must lie in, so that the simulator can check it.
struct SharedAddress {
  int buffer = 0;
  Value address;

  SharedAddress operator+(const Value& bytes) const { return {buffer, address + bytes}; }
};

using Coordinates = std::array<Value, TensorMap<Value>::rank>;

/// How a TMA load is made. The fields mean what they do in `Attributes`.
struct LoadOptions {
  bool evict_first = false;
  bool multicast = false;
};

using Body = std::function<void()>;

/// Builds one kernel. Each method without a comment emits the operation of its name.
class Builder : public FunctionBuilder {
 public:
  Builder(Kernel& kernel, const TargetInfo& target, const FunctionBuilder& recipe);

  /// Declares a parameter of the kernel and returns its value there. `argument` is the value of the recipe that each
  /// launch passes for it. A constant needs no parameter, and is returned as it is.
  Value parameter(std::string name, const Value& argument);
  Value tensor_map(std::string name, const TensorMap<Value>& argument);
  /// Groups the kernel's blocks into clusters of this many, which share their work. `set_blocks` and `block_index` then
  /// count whole clusters, so this must be called before either.
  void set_cluster(int blocks) { kernel_.cluster = blocks; }
  void pair_floats() { kernel_.pairs_floats = target().has(Feature::paired_floats); }
  void set_blocks(const Value& argument);
  SharedAddress shared_buffer(std::string name, int bytes, int alignment);

  const std::string& name() const { return kernel_.name; }
  int warps() const { return kernel_.threads / target().lanes; }
  int cluster() const { return kernel_.cluster; }
  Value thread_index();
  Value block_index();
  /// Returns the block's place in its cluster, counted from 0.
  Value rank();
  Value lane();
  /// Returns the warp's index in the block. It comes through a shuffle, which tells the compiler that it is the same in
  /// every lane. Without that, ptxas would not keep wgmma's descriptors in uniform registers.
  Value warp() const { return warp_; }

  /// Emits a branch on a condition that must be the same in all active lanes.
  void when(const Value& condition, const Body& then, const Body& otherwise = {});
  /// Runs `body` in the lanes where `condition` holds.
  void in_lanes(const Value& condition, const Body& body);
  void loop(const Body& body);
  void break_if(const Value& condition);
  /// Emits a loop that runs `body` with each index from 0 to `count` - 1.
  void repeat(const Value& count, const std::function<void(const Value&)>& body);
  void comment(std::string text);

  Value shuffle(const Value& value, const Value& lane);
  Value shuffle_xor(const Value& value, int lane_mask);
  Value broadcast(const Value& value, int lane = 0);
  Value any(const Value& condition);
  Value elect();
  void sync_warp();

  std::vector<Value> load_global(const Value& address, Type type, int bytes, const Value& condition = true);
  void store_global(const Value& address, const std::vector<Value>& words, int bytes, const Value& condition = true);
  void atomic_add(const Value& address, const std::vector<Value>& addends, DType dtype = DType::f32);
  Value fetch_increment(const Value& address);
  std::vector<Value> load_shared(const SharedAddress& from, Type type, int bytes);
  void store_shared(const SharedAddress& to, const std::vector<Value>& words);
  /// Stores the low half of a word.
  void store_shared_half(const SharedAddress& to, const Value& word);
  std::vector<Value> load_matrix(const SharedAddress& row, int matrices, bool transpose);
  void store_matrix(const SharedAddress& row, const std::vector<Value>& matrices, bool transpose);

  std::vector<Value> load_transposed(const SharedAddress& from);

  void copy_async(const SharedAddress& to, const Value& from, const Value& condition = true, bool evict_first = false,
                  int bytes = 16);
  void load_to_shared(const SharedAddress& to, const Value& base, const Value& offset, int bytes,
                      const Value& condition = true);
  void bulk_load(const SharedAddress& to, const Value& from, int bytes, const SharedAddress& barrier);
  void tensor_load(const SharedAddress& to, const Value& map, const Coordinates& at, const SharedAddress& barrier,
                   LoadOptions options = {});
  void tensor_store(const SharedAddress& from, const Value& map, const Coordinates& at);
  void tensor_prefetch(const Value& map, const Coordinates& at);
  void prefetch(const Value& address, const Value& condition = true);
  void commit(Queue queue);
  void wait(Queue queue, int groups_left);
  /// Orders this thread's accesses to shared memory before those of TMA and wgmma. See also fences.hpp.
  void proxy_fence();

  /// Returns a · b + c, computed by one warp's matrix instruction from the registers of its fragments.
  std::vector<Value> multiply(const MatrixInstruction& instruction, DType dtype, std::span<const Value> a,
                              std::span<const Value> b, std::span<const Value> c);
  /// Starts a warpgroup's product. `a` is either one descriptor of shared memory or four registers, and `b` is a
  /// descriptor.
  void wgmma(std::span<const Variable> accumulators, const std::vector<Value>& a, const Value& b,
             const Value& accumulate, const Attributes& attributes);
  void wgmma_fence();

  // In a cluster, which must be a pair, both blocks allocate and free together. One of them starts each product for
  // both, and its commits arrive in both. Each block has its own rows of the product and of `a`, and half the columns
  // of `b`.
  void tcgen05_allocate(const SharedAddress& result, int columns);
  void tcgen05_free(const Value& address, int columns);
  void tcgen05_load(std::span<const Variable> to, const Value& address);
  void tcgen05_store(const Value& address, std::span<const Variable> from);
  void tcgen05_mma(const Value& result, const Value& a, const Value& b, const Value& accumulate,
                   const Attributes& attributes);
  void tcgen05_commit(const SharedAddress& barrier);
  void tcgen05_fence_before();
  void tcgen05_fence_after();

  void sync_block();
  void barrier_sync(const Value& id, int warps);
  void barrier_arrive(const Value& id, int warps);
  /// Reserves `count` consecutive ids of named barriers, and returns the first.
  int reserve_barriers(int count);
  void mbarrier_init(const SharedAddress& barrier, int arrivals);
  void mbarrier_arrive(const SharedAddress& barrier, const Value& condition = true);
  void mbarrier_arrive_after_copies(const SharedAddress& barrier);
  void mbarrier_expect(const SharedAddress& barrier, int bytes);
  void mbarrier_wait(const SharedAddress& barrier, const Value& parity);
  void grow_registers(int count);
  void shrink_registers(int count);

  /// Waits for all threads of the cluster. A block must not end while a peer may still arrive at its mbarriers.
  void sync_cluster();
  void peer_arrive(const SharedAddress& barrier, const Value& rank, const Value& condition, int expected_bytes = 0);
  void peer_store(const SharedAddress& to, const Value& rank, const Value& condition, const SharedAddress& barrier,
                  std::span<const Value, 4> words);

  void signal(const Value& counter, const Value& amount);
  void await_signals(const Value& counter, const Value& least);

  /// Lets the kernel start before the one ahead of it has ended, if the target can do that, and waits here for that
  /// end. Call it before emitting any access to global memory.
  void await_earlier();
  /// Lets the next kernel start now, which is otherwise done by `await_earlier`.
  void allow_later();
  /// Emits the global loads of `body` so that they may run before the wait of `await_earlier`. They then read stale
  /// data if a kernel that is still running writes it, so the caller must check such results or use them only as hints.
  void peeking(const Body& body);

  void schedule_group(Unit unit, int count);
  void schedule_fence();
  void set_priority(int priority);

 private:
  void region(const Value& condition, bool uniform, const Body& then, const Body& otherwise);
  std::vector<Value> emit_at(Op op, const std::vector<Type>& results, const Value& address, std::vector<Value> rest,
                             const Attributes& attributes);

  Kernel& kernel_;
  const FunctionBuilder& recipe_;
  Value warp_;
  int barriers_ = 1;
  bool peeking_ = false;
};

using Combine = Value (*)(const Value&, const Value&);
inline Value add(const Value& a, const Value& b) { return a + b; }

/// Combines a value over the lanes whose indices differ only in `lane_bits`, and gives each of them the result.
inline Value over_lanes(Builder& builder, Value value, int lane_bits, Combine combine = add) {
  for (; lane_bits != 0; lane_bits &= lane_bits - 1)
    value = combine(value, builder.shuffle_xor(value, lane_bits & -lane_bits));
  return value;
}

inline Value sum_over_lanes(Builder& builder, const Value& value) {
  return over_lanes(builder, value, builder.target().lanes - 1);
}

/// Builds a program, which consists of kernels and of the recipe by which the host computes their arguments.
class ProgramBuilder {
 public:
  ProgramBuilder(const TargetInfo& target, std::string description);

  const TargetInfo& target() const { return usable_; }
  /// Builds the rest of the program as if the target lacked the feature.
  void forgo(Feature feature) { usable_.forgo(feature); }

  /// Returns the recipe's value for a number that each call supplies under this name.
  Value input(const std::string& name, Type type = Type::i64);

  /// Reserves an aligned part of the call's workspace, and returns its address.
  Value workspace(const Value& bytes);

  Builder& add_kernel(std::string name, int warps, int resident_blocks = 1);
  Builder& add_kernel_before(const Builder& later, std::string name, int warps);

  /// Verifies the program, drops what is unused, and adds the fences that TMA's refills need.
  Program finish() &&;

 private:
  Program program_;
  TargetInfo usable_;
  FunctionBuilder recipe_;
  std::map<std::string, Value> inputs_;
  Value workspace_bytes_ = std::int64_t{0};
  std::list<Kernel> kernels_;
  std::deque<Builder> builders_;
};

}  // namespace attnjit::ir
