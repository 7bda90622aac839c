#include "runtime/sim/code.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "ir/printer.hpp"

namespace attnjit::sim {

using ir::Op;

namespace {

// Returns the index of the last instruction that may read each register. That is the end of a loop which reads a value
// from outside it. A variable lives for ever, as does anything that a wgmma may still be reading.
std::vector<int> ends_of_lives(const ir::Kernel& kernel, const std::vector<int>& jumps) {
  const int count = static_cast<int>(kernel.body.size());
  std::vector<int> loop_ends(count);
  for (int at = 0; at < count; ++at) {
    if (kernel.body[at].op == Op::end_loop) loop_ends[jumps[at]] = at;
  }
  std::vector<int> births(kernel.registers.size());
  std::vector<int> ends(kernel.registers.size());
  std::vector<int> loops;
  for (int at = 0; at < count; ++at) {
    const ir::Instruction& instruction = kernel.body[at];
    if (instruction.op == Op::begin_loop) loops.push_back(at);
    if (instruction.op == Op::end_loop) loops.pop_back();
    for (const ir::Operand& result : instruction.results) births[result.id] = ends[result.id] = at;
    for (const ir::Operand& operand : instruction.operands) {
      if (operand.is_constant()) continue;
      const auto entered = std::ranges::upper_bound(loops, births[operand.id]);
      const int needed = entered == loops.end() ? at : loop_ends[*entered];
      ends[operand.id] = std::max(ends[operand.id], instruction.op == Op::wgmma ? count : needed);
    }
  }
  for (std::size_t id = 0; id < ends.size(); ++id) {
    if (kernel.registers[id].variable) ends[id] = count;
  }
  return ends;
}

void assign_places(Code& code) {
  const ir::Kernel& kernel = code.kernel;
  const std::vector<int> ends = ends_of_lives(kernel, code.jumps);
  const auto lives_on = [&](std::size_t id) { return ends[id] == std::ssize(kernel.body); };
  code.places.resize(ends.size());
  for (std::size_t id = 0; id < ends.size(); ++id) {
    if (lives_on(id)) code.places[id] = code.place_count++;
  }
  std::vector<std::vector<int>> freed_after(kernel.body.size());
  std::vector<int> vacant;
  for (std::size_t at = 0; at < kernel.body.size(); ++at) {
    for (const ir::Operand& result : kernel.body[at].results) {
      if (lives_on(result.id)) continue;
      if (vacant.empty()) vacant.push_back(code.place_count++);
      code.places[result.id] = vacant.back();
      freed_after[ends[result.id]].push_back(vacant.back());
      vacant.pop_back();
    }
    vacant.insert(vacant.end(), freed_after[at].begin(), freed_after[at].end());
  }
}

}  // namespace

Code::Code(ir::Kernel source, const ir::TargetInfo& target)
    : kernel(std::move(source)), target(&target), lanes(target.lanes), jumps(kernel.body.size()) {
  std::vector<int> open;
  std::vector<std::vector<int>> breaks;
  for (int at = 0; at < std::ssize(kernel.body); ++at) {
    const Op op = kernel.body[at].op;
    if (op == Op::begin_else || op == Op::end_if) jumps[open.back()] = at;
    if (op == Op::begin_else || op == Op::end_if || op == Op::end_loop) {
      jumps[at] = open.back();
      open.pop_back();
    }
    if (op == Op::begin_if || op == Op::begin_else || op == Op::begin_loop) open.push_back(at);
    if (op == Op::begin_loop) breaks.emplace_back();
    if (op == Op::break_if) breaks.back().push_back(at);
    if (op == Op::end_loop) {
      for (const int exit : breaks.back()) jumps[exit] = at;
      breaks.pop_back();
    }
  }
  assign_places(*this);
}

std::string Code::describe(int at) const {
  if (at >= std::ssize(kernel.body)) return "the end of the kernel";
  std::string text = fmt::format("`{}`", ir::print(kernel.body[at]));
  while (at >= 0 && kernel.body[at].op != Op::comment) --at;
  return at < 0 ? text : fmt::format("{} under \"{}\"", text, kernel.body[at].comment);
}

}  // namespace attnjit::sim
