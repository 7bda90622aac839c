// The commands that look after the disk cache.
#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/report.hpp"

namespace attnjit::cli {
namespace {

std::string where() {
  const auto directory = cache_directory();
  if (!directory) throw UsageError("there is no cache folder; set ATTNJIT_CACHE_DIR, XDG_CACHE_HOME or HOME");
  return directory->string();
}

}  // namespace

int cache_list(const Flags& /*flags*/) {
  const std::vector<CacheEntry> entries = list_cache();
  for (const CacheEntry& entry : entries) {
    fmt::print("{:.12} {:>8}  {}\n", entry.key, entry.bytes,
               entry.description.empty() ? "(damaged)" : entry.description);
  }
  fmt::print("{} entries in {}\n", entries.size(), where());
  return 0;
}

int cache_warm(const Flags& flags) {
  const Problem problem(flags);
  const auto requests = flags.list ? read_list(*flags.list)
                                   : std::vector{PlanRequest(problem.config, problem.pass, problem.problem_class)};
  const Device device = open_device(flags);
  if (device.info().simulated) {
    throw UsageError(fmt::format(
        "{} compiles nothing, so there is nothing to cache; use a GPU, such as --device cuda:0", device.info().name));
  }
  const std::string folder = where();
  warm(device, requests);
  fmt::print(
      "compiled for {}, with the cache in {}: {}\n", device.info().model, folder,
      flags.list ? fmt::format("{} configuration(s)", requests.size()) : describe(problem, problem.compile(device)));
  return 0;
}

int cache_clear(const Flags& /*flags*/) {
  const std::string folder = where();
  fmt::print("removed {} entries from {}\n", clear_cache(), folder);
  return 0;
}

}  // namespace attnjit::cli
