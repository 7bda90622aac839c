#include "runtime/sim/code.hpp"

#include <fmt/core.h>

#include "ir/printer.hpp"

namespace attnjit::sim {

using ir::Op;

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
}

std::string Code::describe(int at) const {
  if (at >= std::ssize(kernel.body)) return "the end of the kernel";
  std::string text = fmt::format("`{}`", ir::print(kernel.body[at]));
  while (at >= 0 && kernel.body[at].op != Op::comment) --at;
  return at < 0 ? text : fmt::format("{} under \"{}\"", text, kernel.body[at].comment);
}

}  // namespace attnjit::sim
