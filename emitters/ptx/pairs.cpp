#include "emitters/ptx/pairs.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "emitters/ptx/instructions.hpp"

namespace attnjit::ptx {
namespace {

// Operations that are further apart than this seldom work on neighbouring registers, as a pair must to cost no moves.
constexpr int reach = 3;

std::string_view mnemonic_for_pairs(const ir::Instruction& instruction) {
  if (instruction.results.empty() || instruction.results[0].type != ir::Type::f32) return {};
  switch (instruction.op) {
    case ir::Op::add: return "add";
    case ir::Op::subtract: return "sub";
    case ir::Op::multiply: return "mul";
    case ir::Op::fma: return "fma";
    default: return {};
  }
}

bool uses_result(const ir::Instruction& user, const ir::Instruction& maker) {
  return std::ranges::count(user.operands, maker.results[0]) > 0 || user.results[0] == maker.results[0];
}

}  // namespace

bool are_pair(const ir::Instruction& first, const ir::Instruction& second) {
  return first.op == second.op && !mnemonic_for_pairs(first).empty() && !mnemonic_for_pairs(second).empty() &&
         !uses_result(second, first);
}

std::vector<ir::Instruction> with_pairs_together(std::vector<ir::Instruction> body) {
  for (auto first = body.begin(); first != body.end(); ++first) {
    for (auto second = first + 1; second != body.end() && second - first <= reach; ++second) {
      if (describe(second->op).effect != ir::Effect::arithmetic) break;
      const auto is_in_the_way = [&](const ir::Instruction& between) {
        return uses_result(*second, between) || uses_result(between, *second);
      };
      if (!are_pair(*first, *second) || std::any_of(first + 1, second, is_in_the_way)) continue;
      std::rotate(++first, second, second + 1);
      break;
    }
  }
  return body;
}

std::string pair_text(const ir::Instruction& first, const ir::Instruction& second) {
  std::string text;
  std::string operands;
  for (std::size_t n = 0; n < first.operands.size(); ++n) {
    text += fmt::format("mov.b64 %floats{}, {{{}, {}}}; ", n + 1, operand_text(first.operands[n]),
                        operand_text(second.operands[n]));
    operands += fmt::format(", %floats{}", n + 1);
  }
  text.back() = '\n';
  return text + fmt::format("{}.rn.f32x2 %floats0{};\nmov.b64 {{{}, {}}}, %floats0;", mnemonic_for_pairs(first),
                            operands, operand_text(first.results[0]), operand_text(second.results[0]));
}

}  // namespace attnjit::ptx
