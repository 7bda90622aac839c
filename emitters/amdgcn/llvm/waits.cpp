#include "emitters/amdgcn/llvm/waits.hpp"

#include <algorithm>
#include <span>

namespace attnjit::amdgcn {
namespace {

using ir::Op;
using Rest = std::span<const ir::Instruction>;

// The hardware's counter has six bits. Its largest value also stands for "no copy is that old".
constexpr int most = 63;

// Entry n of `later_copies` is the fewest copies that can have started since the last one that is at least n commits
// old.
struct Ages {
  Ages() { later_copies.fill(most); }

  void start_copy() {
    for (int& count : later_copies) count = std::min(count + 1, most);
    later_copies[0] = 0;
  }

  void commit() { std::ranges::copy_backward(later_copies.begin(), later_copies.end() - 1, later_copies.end()); }

  int wait(int groups_left) {
    const int first = std::min(groups_left + 1, static_cast<int>(later_copies.size()) - 1);
    const int left = later_copies[first];
    if (first > groups_left) std::fill(later_copies.begin() + first, later_copies.end(), most);
    if (left == 0) later_copies.fill(most);
    return left;
  }

  // Takes in the ages from another path to the same place, and returns whether anything changed.
  bool merge(const Ages& other) {
    const auto before = later_copies;
    std::ranges::transform(before, other.later_copies, later_copies.begin(), std::ranges::min);
    return before != later_copies;
  }

  std::array<int, 18> later_copies{};
};

class Walker {
 public:
  // Follows a region to the bracket that ends it, which it takes off `rest` and returns.
  Op region(Rest& rest, Ages& ages, Ages& at_breaks) {
    while (!rest.empty()) {
      const ir::Instruction& instruction = rest.front();
      rest = rest.subspan(1);
      switch (instruction.op) {
        case Op::load_to_shared: ages.start_copy(); break;
        case Op::commit: ages.commit(); break;
        case Op::wait: note(instruction, ages.wait(instruction.attributes.count)); break;
        case Op::begin_if: branch(rest, ages, at_breaks); break;
        case Op::begin_loop: loop(rest, ages); break;
        case Op::break_if: at_breaks.merge(ages); break;
        case Op::begin_else:
        case Op::end_if:
        case Op::end_loop: return instruction.op;
        default: break;
      }
    }
    return Op::comment;
  }

  std::map<const ir::Instruction*, int> left;

 private:
  void note(const ir::Instruction& wait, int count) {
    if (count < most) left[&wait] = std::min(left.try_emplace(&wait, count).first->second, count);
  }

  void branch(Rest& rest, Ages& ages, Ages& at_breaks) {
    Ages otherwise = ages;
    if (region(rest, ages, at_breaks) == Op::begin_else) region(rest, otherwise, at_breaks);
    ages.merge(otherwise);
  }

  void loop(Rest& rest, Ages& ages) {
    const Rest body = rest;
    Ages at_top = ages;
    Ages at_breaks;
    do {
      rest = body;
      ages = at_top;
      region(rest, ages, at_breaks);
    } while (at_top.merge(ages));
    ages = at_breaks;
  }
};

}  // namespace

std::map<const ir::Instruction*, int> copies_left_by_waits(const ir::Kernel& kernel) {
  Walker walker;
  Rest rest = kernel.body;
  Ages ages;
  Ages no_loop;
  walker.region(rest, ages, no_loop);
  return walker.left;
}

}  // namespace attnjit::amdgcn
