// The format of bundles: a line of JSON that lists the plans, their binaries one after another, and a checksum of all
// that.
#pragma once

#include <filesystem>
#include <vector>

#include "attnjit/config.hpp"
#include "ir/program.hpp"

namespace attnjit::detail {

struct BundledPlan {
  /// The first three fields identify the request that the plan answers: its target, its `stored_name`, and the schedule
  /// that it asked for.
  std::string target;
  std::string problem;
  Schedule wanted;

  Schedule schedule;
  ir::Program program;
  std::string binary;
};

constexpr std::size_t max_bundled_plans = 4096;

std::vector<BundledPlan> read_bundle_file(const std::filesystem::path& path);
void write_bundle_file(const std::filesystem::path& path, const std::vector<BundledPlan>& plans);

}  // namespace attnjit::detail
