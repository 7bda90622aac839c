#include "runtime/sim/warp.hpp"

#include <algorithm>

#include "ir/evaluate.hpp"
#include "runtime/sim/fault.hpp"

namespace attnjit::sim {
namespace {

// Registers start with this value, which is a NaN as a float or as either 16-bit type, and is also an invalid address.
constexpr ir::Word poison = 0x7fff7fff;

}  // namespace

void AsyncQueue::wait(std::size_t groups_left) {
  for (; groups_.size() > groups_left; groups_.pop_front()) {
    for (const Work& work : groups_.front()) work();
  }
}

bool AsyncQueue::idle() const {
  return open_.empty() && std::ranges::all_of(groups_, [](const auto& group) { return group.empty(); });
}

Warp::Warp(const Code& code, int index)
    : Agent{.id = index},
      lanes_(code.lanes),
      places_(code.places),
      registers_(static_cast<std::size_t>(code.place_count) * code.lanes, poison),
      uses_(code.kernel.registers.size()) {}

void Warp::reset(Time start) {
  clock.seen.fill(start - 1);
  clock.seen[id] = start;
  position = 0;
  active = all_lanes();
  queues_ = {};
}

ir::Word Warp::uniform(const ir::Operand& operand) const {
  const Lanes values = read(operand);
  const ir::Word first = values[std::countr_zero(active)];
  for_active_lanes([&](int lane) {
    if (values[lane] != first) fault("divergence: the lanes must agree, but have {} and {}", first, values[lane]);
  });
  return first;
}

void Warp::run_arithmetic(const ir::Instruction& instruction) {
  std::array<std::array<ir::Word, max_lanes>, 3> constants;
  std::array<const ir::Word*, 3> operands{};
  for (std::size_t n = 0; n < instruction.operands.size(); ++n) {
    const ir::Operand& operand = instruction.operands[n];
    if (operand.is_constant()) std::fill_n(constants[n].begin(), lanes_, operand.bits);
    operands[n] = operand.is_constant() ? constants[n].data() : lanes_of(operand).data();
  }
  if (active == all_lanes()) return ir::evaluate(instruction, operands, lanes_of(instruction.results[0]));
  std::array<ir::Word, max_lanes> results;
  ir::evaluate(instruction, operands, std::span(results).first(lanes_));
  write(instruction.results[0], [&](int lane) { return results[lane]; });
}

void Warp::check_register_hazards(const ir::Instruction& instruction) {
  const bool wgmma = instruction.op == ir::Op::wgmma;
  for (const ir::Operand& operand : instruction.operands) {
    if (operand.is_constant()) continue;
    const RegisterUse& use = uses_[operand.id];
    if (use.running_writes > 0) fault("missing wait: reads a result of an instruction that is still in flight");
    if (wgmma && operand.type == ir::Type::i32 && use.written_at == fences_) {
      fault("missing wgmma fence: A's registers were written after the last one");
    }
  }
  for (const ir::Operand& result : instruction.results) {
    RegisterUse& use = uses_[result.id];
    if (wgmma) {
      if (use.written_at == fences_) fault("missing wgmma fence: the accumulators were written after the last one");
      continue;
    }
    if (use.running_reads + use.running_writes > 0)
      fault("missing wait: writes a register of an instruction that is still in flight");
    use.written_at = fences_;
  }
}

// The first operand is an address or a predicate, which is read at once.
void Warp::hold_registers(const ir::Instruction& instruction, int change) {
  for (const ir::Operand& result : instruction.results) uses_[result.id].running_writes += change;
  for (const ir::Operand& operand : std::span(instruction.operands).subspan(1)) {
    if (operand.type != ir::Type::i64 && !operand.is_constant()) uses_[operand.id].running_reads += change;
  }
}

}  // namespace attnjit::sim
