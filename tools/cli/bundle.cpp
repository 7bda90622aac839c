// The commands that create a bundle of compiled kernels and list its contents.
#include <algorithm>

#include <fmt/core.h>

#include "cli/commands.hpp"

namespace attnjit::cli {

int bundle_create(const Flags& flags) {
  const std::string list = flags.list.value_or("");
  const std::string file = flags.output.value_or("");
  check_not_input(file, {list});
  std::vector<Target> targets;
  std::ranges::transform(flags.targets, std::back_inserter(targets), Target::parse);
  write_bundle(file, read_list(list), targets, {flags.tuned_for});
  fmt::print("{} plan(s) in {}\n", list_bundle(file).size(), file);
  return 0;
}

int bundle_list(const Flags& flags) {
  for (const BundleEntry& entry : list_bundle(flags.files.at(0)))
    fmt::print("{:<7} {:>8}  {}  ({})\n", entry.target, entry.bytes, entry.problem, to_string(entry.schedule));
  return 0;
}

}  // namespace attnjit::cli
