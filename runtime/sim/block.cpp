#include "runtime/sim/block.hpp"

#include <algorithm>

#include "runtime/sim/banks.hpp"

namespace attnjit::sim {
namespace {

using ir::Op;

LaneMask lanes_where(const Warp& warp, const ir::Operand& condition) {
  LaneMask mask = 0;
  const Lanes values = warp.read(condition);
  warp.for_active_lanes([&](int lane) { mask |= static_cast<LaneMask>(values[lane]) << lane; });
  return mask;
}

// Calls visit(address, lane) with each active lane's mbarrier.
template <class Visit>
void for_mbarriers(const Execution& execution, Visit visit) {
  execution.warp.for_active_lanes([&](int lane) {
    execution.shared.locate(execution.range(execution.address(lane), sizeof(std::uint64_t)));
    visit(execution.address(lane), lane);
  });
}

bool synchronise(const Execution& execution) {
  const auto& [instruction, warp, shared, barriers, launch, cluster] = execution;
  const ir::Attributes& attributes = instruction.attributes;
  switch (instruction.op) {
    case Op::barrier_sync: return barriers.sync(warp, warp.uniform(instruction.operands[0]), attributes.count);
    case Op::barrier_arrive: barriers.arrive(warp, warp.uniform(instruction.operands[0]), attributes.count); break;
    case Op::mbarrier_init:
      for_mbarriers(execution,
                    [&](ir::Word at, int) { execution.barriers.init(execution.warp, at, attributes.count); });
      break;
    // The copies land now, but only a warp that waits for the mbarrier is ordered after them.
    case Op::mbarrier_arrive_after_copies:
      warp.queue(ir::Queue::copies).commit();
      warp.queue(ir::Queue::copies).wait(0);
      [[fallthrough]];
    case Op::mbarrier_arrive:
    case Op::mbarrier_expect:
      for_mbarriers(execution,
                    [&](ir::Word at, int) { execution.barriers.arrive_at(execution.warp, at, attributes.bytes); });
      break;
    case Op::peer_arrive:
      for_mbarriers(execution, [&](ir::Word at, int lane) {
        if (execution.operand(2)[lane] != 0)
          execution.peer(lane).barriers.arrive_from_peer(execution.warp, at, attributes.bytes);
      });
      break;
    case Op::sync_cluster:
      return cluster[0].barriers.sync_cluster(warp, launch.code.kernel.threads * launch.code.kernel.cluster);
    case Op::mbarrier_wait:
      return barriers.try_wait(warp, warp.uniform(instruction.operands[0]) + instruction.displacement,
                               warp.uniform(instruction.operands[1]));
    default: internal_error("the simulator can't run {}", describe(instruction.op).name);
  }
  return true;
}

}  // namespace

Block::Block(Launch& launch)
    : launch_(launch), code_(launch.code), warps_in_block_(code_.kernel.threads / code_.lanes) {
  const int blocks = code_.kernel.cluster;
  const int warps = blocks * warps_in_block_;
  if (warps > max_agents) device_error("the simulator follows at most {} warps in a cluster", max_agents);
  warps_.reserve(warps);
  for (int index = 0; index < warps; ++index) warps_.emplace_back(code_, index);
  const bool has_tensor_memory = code_.kernel.has_tensor_memory();
  const int first_mbarrier = warps + (has_tensor_memory ? 1 : 0);
  const int mbarriers = (max_agents - first_mbarrier) / blocks;
  storage_.reserve(blocks);
  for (int rank = 0; rank < blocks; ++rank)
    storage_.push_back({{code_.kernel, warps}, {first_mbarrier + rank * mbarriers, mbarriers}});
  cores_.id = warps;
  for (Storage& block : storage_) {
    if (has_tensor_memory) block.tensor_memory.emplace(cores_);
  }
}

void Block::run(int index) {
  index_ = index;
  Time start = 0;
  for (const Storage& block : storage_) start = std::max(start, block.barriers.latest() + 1);
  for (const Warp& warp : warps_) start = std::max(start, warp.now() + 1);
  if (storage_[0].tensor_memory) start = std::max(start, cores_.now() + 1);
  for (Warp& warp : warps_) warp.reset(start);
  for (Storage& block : storage_) {
    block.shared.reset(start);
    block.barriers.reset(start);
    if (block.tensor_memory) block.tensor_memory->reset(start);
  }

  while (!std::ranges::all_of(warps_, [&](const Warp& warp) { return finished(warp); })) {
    const std::uint64_t seen = launch_.signals.count();
    bool progress = false;
    for (Warp& warp : warps_) progress |= take_turn(warp);
    if (progress) continue;
    const bool awaits_others = std::ranges::any_of(warps_, [&](const Warp& warp) {
      return !finished(warp) && code_.kernel.body[warp.position].op == Op::await_signals;
    });
    if (!awaits_others || !launch_.signals.await_more_than(seen)) report_deadlock();
  }
  for (int rank = 0; rank < code_.kernel.cluster; ++rank) check_end(rank);
}

void Block::check_end(int rank) const {
  const auto own = std::span(warps_).subspan(static_cast<std::size_t>(rank) * warps_in_block_, warps_in_block_);
  const Barriers& barriers = storage_[rank].barriers;
  if (barriers.transfers_pending()) report(own[0], "missing wait: the block ends while a TMA load is in flight");
  if (const std::optional<TensorMemory>& memory = storage_[rank].tensor_memory; memory && memory->is_allocated())
    report(own[0], "the block ends without freeing its tensor memory");
  Clock end;
  for (const Warp& warp : own) end.merge(warp.clock);
  if (!barriers.has_outlasted_peers(end))
    report(own[0], "race: the block ends while another of its cluster may still arrive at its mbarriers");
}

bool Block::take_turn(Warp& warp) {
  const bool at_barrier = warp.barrier_generation.has_value();
  Storage& own = storage_[rank_of(warp)];
  bool progress = false;
  try {
    for (; !finished(warp); ++warp.position, progress = true) {
      const ir::Instruction& instruction = code_.kernel.body[warp.position];
      warp.check_register_hazards(instruction);
      if (!execute({instruction, warp, own.shared, own.barriers, launch_, storage_})) {
        return progress || at_barrier != warp.barrier_generation.has_value();
      }
    }
    retire(warp);
  } catch (const Fault& problem) {
    report(warp, fmt::format("{}; warp {} at {}", problem.what(), warp.id, code_.describe(warp.position)));
  }
  return progress;
}

bool Block::execute(const Execution& execution) {
  const ir::Instruction& instruction = execution.instruction;
  const ir::Attributes& attributes = instruction.attributes;
  Warp& warp = execution.warp;
  if (describe(instruction.op).effect == ir::Effect::arithmetic) {
    warp.run_arithmetic(instruction);
    return true;
  }
  count_bank_cycles(execution, bank_cycles_);
  const auto yield = [&](auto value) { warp.write(instruction.results[0], value); };
  const auto everywhere = [&](ir::Word value) { yield([value](int) { return value; }); };
  switch (instruction.op) {
    case Op::thread_index: yield([&](int lane) { return warp.id % warps_in_block_ * warp.lanes() + lane; }); break;
    case Op::block_index: everywhere(block_of(warp)); break;
    case Op::parameter: everywhere(launch_.arguments[attributes.index]); break;
    case Op::shared_base: everywhere(SharedMemory::base); break;

    case Op::shuffle:
      yield([&](int lane) {
        return execution.operand(0)[static_cast<int>(execution.operand(1)[lane] & (warp.lanes() - 1))];
      });
      break;
    case Op::shuffle_xor: yield([&](int lane) { return execution.operand(0)[lane ^ attributes.index]; }); break;
    case Op::broadcast: everywhere(execution.operand(0)[attributes.index]); break;
    case Op::any: everywhere(lanes_where(warp, instruction.operands[0]) != 0 ? 1 : 0); break;
    case Op::elect: yield([](int lane) { return lane == 0 ? 1 : 0; }); break;

    case Op::peek_global:
    case Op::load_global: load_global(execution); break;
    case Op::store_global: store_global(execution); break;
    case Op::atomic_add: atomic_add(execution); break;
    case Op::fetch_increment: fetch_increment(execution); break;
    case Op::signal: send_signal(execution); break;
    case Op::await_signals: return has_signals(execution);
    case Op::load_shared: load_shared(execution); break;
    case Op::store_shared: store_shared(execution); break;
    case Op::load_matrix: load_matrix(execution); break;
    case Op::store_matrix: store_matrix(execution); break;
    case Op::copy_async: copy_async(execution); break;
    case Op::load_to_shared: load_to_shared(execution); break;
    case Op::bulk_load: bulk_load(execution); break;
    case Op::tensor_load: tensor_load(execution); break;
    case Op::tensor_store: tensor_store(execution); break;
    case Op::peer_store: peer_store(execution); break;
    case Op::commit: warp.queue(attributes.queue).commit(); break;
    case Op::wait: warp.queue(attributes.queue).wait(attributes.count); break;
    case Op::proxy_fence: execution.shared.proxy_fence(warp); break;
    case Op::mma:
    case Op::shallow_mma: mma(execution); break;
    case Op::wgmma: wgmma(execution); break;
    case Op::load_transposed: load_transposed(execution); break;
    case Op::mfma: mfma(execution); break;
    case Op::wmma: wmma(execution); break;
    case Op::wgmma_fence: warp.wgmma_fence(); break;

    case Op::begin_if:
    case Op::begin_else:
    case Op::end_if:
    case Op::break_if:
    case Op::end_loop: branch(instruction, warp); break;

    // These operations do nothing here. They only change how fast a GPU runs, or keep together lanes that the simulator
    // never separates.
    case Op::sync_warp:
    case Op::tensor_prefetch:
    case Op::prefetch:
    case Op::await_earlier:
    case Op::allow_later:
    case Op::schedule_group:
    case Op::schedule_fence:
    case Op::set_priority:
    case Op::grow_registers:
    case Op::shrink_registers:
    case Op::begin_loop:
    case Op::comment: break;
    default:
      if (describe(instruction.op).feature != ir::Feature::tensor_memory) return synchronise(execution);
      tcgen05(execution, storage_[rank_of(execution.warp)]);
  }
  return true;
}

// A jump lands on a bracket, and execution goes on after it.
void Block::branch(const ir::Instruction& instruction, Warp& warp) const {
  const int bracket = code_.jumps[warp.position];
  const auto divergent = [](const ir::Instruction& opener) {
    return opener.op == Op::begin_if && !opener.attributes.uniform;
  };
  if (divergent(instruction)) {
    const LaneMask taken = lanes_where(warp, instruction.operands[0]);
    if (taken != 0) return warp.outer_masks.push_back(std::exchange(warp.active, taken));
  } else if (instruction.op == Op::begin_if || instruction.op == Op::break_if) {
    if ((warp.uniform(instruction.operands[0]) != 0) == (instruction.op == Op::begin_if)) return;
  } else if (instruction.op == Op::end_if) {
    if (!divergent(code_.kernel.body[bracket])) return;
    warp.active = warp.outer_masks.back();
    return warp.outer_masks.pop_back();
  }
  warp.position = bracket;
}

void Block::retire(Warp& warp) {
  if (!warp.queue(ir::Queue::tensor_stores).idle()) fault("missing wait: a TMA store is still reading shared memory");
  if (!warp.queue(ir::Queue::matmuls).idle()) fault("missing wait: a wgmma is still in flight");
  if (!warp.queue(ir::Queue::tcgen05_loads).idle() || !warp.queue(ir::Queue::tcgen05_stores).idle())
    fault("missing wait: an access to tensor memory is still in flight");
}

void Block::report(const Warp& warp, std::string_view problem) const {
  device_error("simulated kernel {}, block {}: {}", code_.kernel.name, block_of(warp), problem);
}

void Block::report_deadlock() const {
  std::string waits;
  int previous = -1;
  for (const Warp& warp : warps_) {
    if (finished(warp) || std::exchange(previous, warp.position) == warp.position) continue;
    waits += fmt::format("\n  warp {} waits at {}", warp.id, code_.describe(warp.position));
  }
  report(warps_[0], "deadlock" + waits);
}

}  // namespace attnjit::sim
