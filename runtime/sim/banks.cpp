#include "runtime/sim/banks.hpp"

#include "ir/fragments.hpp"

namespace attnjit::sim {
namespace {

using ir::Op;

constexpr int bank_bytes = 4;
constexpr int max_banks = 64;

// Returns the lanes that are served together in one phase. Usually they are as many neighbours as would just fill the
// banks, but some targets interleave the lanes for reads of 16 bytes.
LaneMask phase_lanes(const ir::TargetInfo& target, int bytes, bool reads, int phase) {
  if (target.interleaves_wide_reads && bytes == ir::chunk_bytes && reads) {
    constexpr std::array<LaneMask, 4> narrow{0x00f0000f, 0x000f00f0, 0xf0000f00, 0x0f00f000};
    constexpr std::array<LaneMask, 2> wide{0x0ff0f00f, 0xf00f0ff0};
    return target.banks == max_banks ? wide[phase % 2] << phase / 2 * 32 : narrow[phase % 4] << phase / 4 * 32;
  }
  const int count = std::min(target.banks * bank_bytes / bytes, 32);
  return ((LaneMask{1} << count) - 1) << phase * count;
}

// A phase takes as many cycles as the most distinct words that any one bank has to serve.
int cycles_for(const Execution& execution, LaneMask lanes, int bytes, int banks) {
  std::array<ir::Word, max_lanes> seen;
  auto* seen_end = seen.begin();
  std::array<std::uint8_t, max_banks> load{};
  int cycles = 0;
  // Accesses are aligned to their size, so their first words stand for the rest.
  for (; lanes != 0; lanes &= lanes - 1) {
    const ir::Word place = execution.address(std::countr_zero(lanes)) / bytes * bytes / bank_bytes;
    if (load[place % banks] > 0 && std::find(seen.begin(), seen_end, place) != seen_end) continue;
    *seen_end++ = place;
    cycles = std::max<int>(cycles, ++load[place % banks]);
  }
  return cycles;
}

}  // namespace

void count_bank_cycles(const Execution& execution, BankCycles& counts) {
  const ir::Instruction& instruction = execution.instruction;
  const auto rows_of = [](std::size_t matrices) { return (LaneMask{1} << ir::matrix_size * matrices) - 1; };
  LaneMask lanes = execution.warp.active;
  int bytes = ir::chunk_bytes;
  switch (instruction.op) {
    case Op::copy_async:
    case Op::load_shared:
    case Op::store_shared: bytes = std::max(instruction.attributes.bytes, bank_bytes); break;
    case Op::load_transposed: bytes = 2 * bank_bytes; break;
    case Op::load_matrix: lanes = rows_of(instruction.results.size()); break;
    case Op::store_matrix: lanes = rows_of(instruction.operands.size() - 1); break;
    default: return;
  }
  const ir::TargetInfo& target = *execution.launch.code.target;
  const bool reads = !instruction.results.empty();
  BankCycles::Count& count = reads ? counts.reads : counts.writes;
  for (int phase = 0; lanes != 0; ++phase) {
    const LaneMask served = lanes & phase_lanes(target, bytes, reads, phase);
    lanes &= ~served;
    if (served == 0) continue;
    ++count.needed;
    count.conflicts += cycles_for(execution, served, bytes, target.banks) - 1;
  }
}

}  // namespace attnjit::sim
