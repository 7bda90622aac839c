// Code is a kernel that has been prepared for interpretation.
#pragma once

#include <string>
#include <vector>

#include "ir/program.hpp"

namespace attnjit::sim {

struct Code {
  Code(ir::Kernel source, const ir::TargetInfo& target);

  /// Prints the instruction at this index and the comment that it stands under, for use in messages.
  std::string describe(int at) const;

  ir::Kernel kernel;
  const ir::TargetInfo* target;
  int lanes;
  /// For each instruction that can jump, this holds the index of the bracket that it jumps to.
  std::vector<int> jumps;
  /// For each register, this holds its place in a warp's storage, which has `place_count` of them. Values that are
  /// never live together share a place, so that a warp's registers stay in the host's caches.
  std::vector<int> places;
  int place_count = 0;
};

}  // namespace attnjit::sim
