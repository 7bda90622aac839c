#include "ir/builder.hpp"

#include <algorithm>
#include <utility>

#include "ir/fences.hpp"
#include "ir/fragments.hpp"
#include "ir/simplify.hpp"
#include "ir/verifier.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"

namespace attnjit::ir {
namespace {

constexpr int named_barriers = 16;
constexpr int workspace_granule = 256;

std::vector<Value> joined(std::initializer_list<std::span<const Value>> parts) {
  std::vector<Value> values;
  for (const std::span<const Value> part : parts) values.insert(values.end(), part.begin(), part.end());
  return values;
}

std::vector<Type> word_types(Type type, int bytes) { return {static_cast<std::size_t>(ceil_div(bytes, 4)), type}; }

// Lanes exchange 32 bits at a time.
template <class Exchange>
Value by_words(const Value& value, Exchange exchange) {
  if (value.type() != Type::i64) return exchange(value);
  const Value low = exchange(narrow(value));
  return concatenate(low, exchange(narrow(value >> 32)));
}

}  // namespace

Builder::Builder(Kernel& kernel, const TargetInfo& target, const FunctionBuilder& recipe)
    : FunctionBuilder(kernel, target), kernel_(kernel), recipe_(recipe) {
  warp_ = broadcast(thread_index() / target.lanes);
}

Value Builder::parameter(std::string name, const Value& argument) {
  if (argument.is_constant()) return argument;
  return declare({.name = std::move(name), .source = recipe_.own(argument)}, argument.type());
}

Value Builder::tensor_map(std::string name, const TensorMap<Value>& argument) {
  const auto map = argument.transform([&](const Value& value) { return recipe_.own(value); });
  return declare({.name = std::move(name), .map = map}, Type::i64);
}

void Builder::set_blocks(const Value& argument) { kernel_.blocks = recipe_.own(argument * cluster()); }

SharedAddress Builder::shared_buffer(std::string name, int bytes, int alignment) {
  const int offset = round_up(kernel_.shared_bytes(), alignment);
  kernel_.buffers.push_back({std::move(name), offset, bytes});
  return {static_cast<int>(kernel_.buffers.size()) - 1, reuse_or_emit(Op::shared_base, Type::i32, {}) + offset};
}

Value Builder::thread_index() { return reuse_or_emit(Op::thread_index, Type::i32, {}); }
Value Builder::block_index() { return reuse_or_emit(Op::block_index, Type::i32, {}) / cluster(); }
Value Builder::rank() { return cluster() == 1 ? 0 : reuse_or_emit(Op::block_index, Type::i32, {}) % cluster(); }
Value Builder::lane() { return thread_index() % target().lanes; }

void Builder::region(const Value& condition, bool uniform, const Body& then, const Body& otherwise) {
  if (condition.is_constant()) {
    if (const Body& taken = condition.is(0) ? otherwise : then) taken();
    return;
  }
  emit(Op::begin_if, {}, {condition}, {.uniform = uniform});
  then();
  if (otherwise) {
    emit(Op::begin_else, {}, {});
    otherwise();
  }
  emit(Op::end_if, {}, {});
}

void Builder::when(const Value& condition, const Body& then, const Body& otherwise) {
  region(condition, true, then, otherwise);
}

void Builder::in_lanes(const Value& condition, const Body& body) { region(condition, false, body, {}); }

void Builder::loop(const Body& body) {
  emit(Op::begin_loop, {}, {});
  body();
  emit(Op::end_loop, {}, {});
}

void Builder::break_if(const Value& condition) { emit(Op::break_if, {}, {condition}); }

void Builder::repeat(const Value& count, const std::function<void(const Value&)>& body) {
  if (count.is(1)) return body(0);
  const Variable counter(*this, Value(0));
  when(count > 0, [&] {
    loop([&] {
      const Value index = counter;
      body(index);
      counter.set(index + 1);
      break_if(counter >= count);
    });
  });
}

void Builder::comment(std::string text) { append({.op = Op::comment, .comment = std::move(text)}); }

Value Builder::shuffle(const Value& value, const Value& lane) {
  return by_words(value, [&](const Value& word) { return emit(Op::shuffle, {Type::i32}, {word, lane})[0]; });
}

Value Builder::shuffle_xor(const Value& value, int lane_mask) {
  return by_words(
      value, [&](const Value& word) { return emit(Op::shuffle_xor, {word.type()}, {word}, {.index = lane_mask})[0]; });
}

Value Builder::broadcast(const Value& value, int lane) {
  return by_words(value,
                  [&](const Value& word) { return emit(Op::broadcast, {word.type()}, {word}, {.index = lane})[0]; });
}

Value Builder::any(const Value& condition) { return emit(Op::any, {Type::pred}, {condition})[0]; }
Value Builder::elect() { return emit(Op::elect, {Type::pred}, {})[0]; }
void Builder::sync_warp() { emit(Op::sync_warp, {}, {}); }

std::vector<Value> Builder::emit_at(Op op, const std::vector<Type>& results, const Value& address,
                                    std::vector<Value> rest, const Attributes& attributes) {
  const auto [base, displacement] = split_constant(address);
  const bool fits = std::in_range<int>(displacement);
  rest.insert(rest.begin(), fits ? base : address);
  return emit(op, results, rest, attributes, fits ? static_cast<int>(displacement) : 0);
}

std::vector<Value> Builder::load_global(const Value& address, Type type, int bytes, const Value& condition) {
  return emit_at(peeking_ ? Op::peek_global : Op::load_global, word_types(type, bytes), address, {condition},
                 {.bytes = bytes});
}

void Builder::store_global(const Value& address, const std::vector<Value>& words, int bytes, const Value& condition) {
  std::vector<Value> rest{condition};
  rest.insert(rest.end(), words.begin(), words.end());
  emit_at(Op::store_global, {}, address, rest, {.bytes = bytes});
}

void Builder::atomic_add(const Value& address, const std::vector<Value>& addends, DType dtype) {
  emit_at(Op::atomic_add, {}, address, addends, {.dtype = dtype});
}

Value Builder::fetch_increment(const Value& address) {
  return emit_at(Op::fetch_increment, {Type::i32}, address, {}, {})[0];
}

std::vector<Value> Builder::load_shared(const SharedAddress& from, Type type, int bytes) {
  return emit_at(Op::load_shared, word_types(type, bytes), from.address, {}, {.bytes = bytes, .buffer = from.buffer});
}

void Builder::store_shared(const SharedAddress& to, const std::vector<Value>& words) {
  emit_at(Op::store_shared, {}, to.address, words, {.bytes = 4 * static_cast<int>(words.size()), .buffer = to.buffer});
}

void Builder::store_shared_half(const SharedAddress& to, const Value& word) {
  emit_at(Op::store_shared, {}, to.address, {word}, {.bytes = 2, .buffer = to.buffer});
}

std::vector<Value> Builder::load_matrix(const SharedAddress& row, int matrices, bool transpose) {
  return emit_at(Op::load_matrix, std::vector(matrices, Type::i32), row.address, {},
                 {.buffer = row.buffer, .transpose = transpose});
}

void Builder::store_matrix(const SharedAddress& row, const std::vector<Value>& matrices, bool transpose) {
  emit_at(Op::store_matrix, {}, row.address, matrices, {.buffer = row.buffer, .transpose = transpose});
}

std::vector<Value> Builder::load_transposed(const SharedAddress& from) {
  return emit_at(Op::load_transposed, {Type::i32, Type::i32}, from.address, {}, {.buffer = from.buffer});
}

void Builder::copy_async(const SharedAddress& to, const Value& from, const Value& condition, bool evict_first,
                         int bytes) {
  emit_at(Op::copy_async, {}, to.address, {from, select(condition, bytes, 0)},
          {.bytes = bytes, .buffer = to.buffer, .evict_first = evict_first});
}

void Builder::load_to_shared(const SharedAddress& to, const Value& base, const Value& offset, int bytes,
                             const Value& condition) {
  emit_at(Op::load_to_shared, {}, to.address, {base, offset, condition}, {.bytes = bytes, .buffer = to.buffer});
}

void Builder::bulk_load(const SharedAddress& to, const Value& from, int bytes, const SharedAddress& barrier) {
  emit_at(Op::bulk_load, {}, to.address, {from, barrier.address}, {.bytes = bytes, .buffer = to.buffer});
}

void Builder::tensor_load(const SharedAddress& to, const Value& map, const Coordinates& at,
                          const SharedAddress& barrier, LoadOptions options) {
  emit(Op::tensor_load, {}, {map, at[0], at[1], at[2], at[3], to.address, barrier.address},
       {.buffer = to.buffer, .evict_first = options.evict_first, .multicast = options.multicast});
}

void Builder::tensor_store(const SharedAddress& from, const Value& map, const Coordinates& at) {
  emit(Op::tensor_store, {}, {map, at[0], at[1], at[2], at[3], from.address}, {.buffer = from.buffer});
}

void Builder::tensor_prefetch(const Value& map, const Coordinates& at) {
  emit(Op::tensor_prefetch, {}, {map, at[0], at[1], at[2], at[3]});
}

void Builder::prefetch(const Value& address, const Value& condition) {
  if (!condition.is(0)) emit_at(Op::prefetch, {}, address, {condition}, {});
}

// A target that loads through registers has no queues.
void Builder::commit(Queue queue) {
  if (!target().loads_through_registers()) emit(Op::commit, {}, {}, {.queue = queue});
}

void Builder::wait(Queue queue, int groups_left) {
  if (!target().loads_through_registers()) emit(Op::wait, {}, {}, {.count = groups_left, .queue = queue});
}

void Builder::proxy_fence() { emit(Op::proxy_fence, {}, {}); }

std::vector<Value> Builder::multiply(const MatrixInstruction& instruction, DType dtype, std::span<const Value> a,
                                     std::span<const Value> b, std::span<const Value> c) {
  if (instruction.exchanges_operands) std::swap(a, b);
  const bool addends_lead = describe(instruction.op).operands.starts_with('f');
  return emit(instruction.op, std::vector(c.size(), Type::f32), addends_lead ? joined({c, a, b}) : joined({a, b, c}),
              {.dtype = dtype});
}

void Builder::wgmma(std::span<const Variable> accumulators, const std::vector<Value>& a, const Value& b,
                    const Value& accumulate, const Attributes& attributes) {
  Instruction instruction{.op = Op::wgmma, .operands = {own(accumulate), own(b)}, .attributes = attributes};
  for (const Variable& accumulator : accumulators) instruction.results.push_back(accumulator.operand());
  for (const Value& value : a) instruction.operands.push_back(own(value));
  append(std::move(instruction));
}

void Builder::wgmma_fence() { emit(Op::wgmma_fence, {}, {}); }

void Builder::tcgen05_allocate(const SharedAddress& result, int columns) {
  emit_at(Op::tcgen05_allocate, {}, result.address, {}, {.count = columns, .buffer = result.buffer});
}

void Builder::tcgen05_free(const Value& address, int columns) {
  emit(Op::tcgen05_free, {}, {address}, {.count = columns});
}

void Builder::tcgen05_load(std::span<const Variable> to, const Value& address) {
  Instruction instruction{.op = Op::tcgen05_load, .operands = {own(address)}};
  for (const Variable& each : to) instruction.results.push_back(each.operand());
  append(std::move(instruction));
}

void Builder::tcgen05_store(const Value& address, std::span<const Variable> from) {
  std::vector<Value> operands{address};
  operands.insert(operands.end(), from.begin(), from.end());
  emit(Op::tcgen05_store, {}, operands);
}

void Builder::tcgen05_mma(const Value& result, const Value& a, const Value& b, const Value& accumulate,
                          const Attributes& attributes) {
  emit(Op::tcgen05_mma, {}, {result, accumulate, b, a}, attributes);
}

void Builder::tcgen05_commit(const SharedAddress& barrier) {
  emit_at(Op::tcgen05_commit, {}, barrier.address, {}, {.buffer = barrier.buffer});
}

void Builder::tcgen05_fence_before() { emit(Op::tcgen05_fence_before, {}, {}); }
void Builder::tcgen05_fence_after() { emit(Op::tcgen05_fence_after, {}, {}); }

void Builder::sync_block() { barrier_sync(0, warps()); }

void Builder::barrier_sync(const Value& id, int warps) {
  emit(Op::barrier_sync, {}, {id}, {.count = warps * target().lanes});
}

void Builder::barrier_arrive(const Value& id, int warps) {
  emit(Op::barrier_arrive, {}, {id}, {.count = warps * target().lanes});
}

int Builder::reserve_barriers(int count) {
  ensure(barriers_ + count <= named_barriers, "{} needs more than {} barriers", kernel_.name, named_barriers);
  return std::exchange(barriers_, barriers_ + count);
}

void Builder::mbarrier_init(const SharedAddress& barrier, int arrivals) {
  emit_at(Op::mbarrier_init, {}, barrier.address, {}, {.count = arrivals, .buffer = barrier.buffer});
}

void Builder::mbarrier_arrive(const SharedAddress& barrier, const Value& condition) {
  in_lanes(condition, [&] { emit_at(Op::mbarrier_arrive, {}, barrier.address, {}, {.buffer = barrier.buffer}); });
}

void Builder::mbarrier_arrive_after_copies(const SharedAddress& barrier) {
  emit_at(Op::mbarrier_arrive_after_copies, {}, barrier.address, {}, {.buffer = barrier.buffer});
}

void Builder::mbarrier_expect(const SharedAddress& barrier, int bytes) {
  emit_at(Op::mbarrier_expect, {}, barrier.address, {}, {.bytes = bytes, .buffer = barrier.buffer});
}

void Builder::mbarrier_wait(const SharedAddress& barrier, const Value& parity) {
  emit_at(Op::mbarrier_wait, {}, barrier.address, {parity}, {.buffer = barrier.buffer});
}

void Builder::grow_registers(int count) { emit(Op::grow_registers, {}, {}, {.count = count}); }
void Builder::shrink_registers(int count) { emit(Op::shrink_registers, {}, {}, {.count = count}); }

void Builder::sync_cluster() { cluster() == 1 ? sync_block() : void(emit(Op::sync_cluster, {}, {})); }

void Builder::peer_arrive(const SharedAddress& barrier, const Value& rank, const Value& condition, int expected_bytes) {
  emit_at(Op::peer_arrive, {}, barrier.address, {rank, condition}, {.bytes = expected_bytes, .buffer = barrier.buffer});
}

void Builder::peer_store(const SharedAddress& to, const Value& rank, const Value& condition,
                         const SharedAddress& barrier, std::span<const Value, 4> words) {
  emit_at(Op::peer_store, {}, to.address, joined({std::array{rank, condition, barrier.address}, words}),
          {.bytes = chunk_bytes, .buffer = to.buffer});
}

void Builder::signal(const Value& counter, const Value& amount) { emit_at(Op::signal, {}, counter, {amount}, {}); }

void Builder::await_signals(const Value& counter, const Value& least) {
  emit_at(Op::await_signals, {}, counter, {least}, {});
}

void Builder::await_earlier() {
  if (target().has(Feature::early_start)) emit(Op::await_earlier, {}, {});
}

void Builder::allow_later() {
  if (target().has(Feature::early_start)) emit(Op::allow_later, {}, {});
}

void Builder::peeking(const Body& body) {
  peeking_ = target().has(Feature::early_start);
  body();
  peeking_ = false;
}

void Builder::schedule_group(Unit unit, int count) {
  if (count > 0) emit(Op::schedule_group, {}, {}, {.index = static_cast<int>(unit), .count = count});
}

void Builder::schedule_fence() { emit(Op::schedule_fence, {}, {}); }

void Builder::set_priority(int priority) { emit(Op::set_priority, {}, {}, {.index = priority}); }

ProgramBuilder::ProgramBuilder(const TargetInfo& target, std::string description)
    : program_{.target = &target, .description = std::move(description)},
      usable_(target),
      recipe_(program_.recipe, target) {}

Value ProgramBuilder::input(const std::string& name, Type type) {
  if (!inputs_.contains(name)) inputs_.emplace(name, recipe_.declare({.name = name}, type));
  return inputs_.at(name);
}

Value ProgramBuilder::workspace(const Value& bytes) {
  const Value address = input("workspace") + workspace_bytes_;
  workspace_bytes_ = workspace_bytes_ + round_up(bytes, workspace_granule);
  return address;
}

Builder& ProgramBuilder::add_kernel(std::string name, int warps, int resident_blocks) {
  Kernel& kernel = kernels_.emplace_back();
  kernel.name = std::move(name);
  kernel.threads = warps * target().lanes;
  kernel.resident_blocks = resident_blocks;
  return builders_.emplace_back(kernel, target(), recipe_);
}

Builder& ProgramBuilder::add_kernel_before(const Builder& later, std::string name, int warps) {
  Builder& builder = add_kernel(std::move(name), warps);
  kernels_.splice(std::ranges::find(kernels_, later.name(), &Kernel::name), kernels_, std::prev(kernels_.end()));
  return builder;
}

Program ProgramBuilder::finish() && {
  program_.workspace_bytes = workspace_bytes_.operand();
  program_.kernels.assign(std::move_iterator(kernels_.begin()), std::move_iterator(kernels_.end()));
  verify(program_);
  simplify(program_);
  std::ranges::for_each(program_.kernels, fence_refills);
  return std::move(program_);
}

}  // namespace attnjit::ir
