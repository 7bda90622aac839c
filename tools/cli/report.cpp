#include "cli/report.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace attnjit::cli {

std::string describe(const Problem& problem) {
  const auto& [batch, heads, kv_heads, queries, keys] = problem.shape;
  const Config& config = problem.config;
  return fmt::format("{}, {}, head_dim {}{}, batch {}, {}/{} heads, {} queries, {} keys", name(problem.pass),
                     name(config.dtype), config.head_dim,
                     config.mask.causal ? fmt::format(", causal ({})", name(config.mask.align)) : "", batch, heads,
                     kv_heads, queries, keys);
}

std::string describe(const Schedule& schedule) {
  return fmt::format("{}, {} queries x {} keys, {} warps, {} stage(s)", name(schedule.kind.value_or(ScheduleKind{})),
                     schedule.block_m.value_or(0), schedule.block_n.value_or(0), schedule.warps.value_or(0),
                     schedule.stages.value_or(0));
}

bool report(std::FILE* stream, const std::vector<tools::Deviation>& deviations) {
  for (const tools::Deviation& deviation : deviations) {
    const bool sampled = deviation.rows_checked < deviation.rows;
    fmt::print(stream, "{:<4} error {:.2e} (at most {:.0e}) on {} rows: {}\n", deviation.name, deviation.error,
               deviation.tolerance,
               fmt::format(fmt::runtime(sampled ? "{} of {}" : "all {1}"), deviation.rows_checked, deviation.rows),
               deviation.acceptable() ? "ok" : "WRONG");
  }
  return std::ranges::all_of(deviations, &tools::Deviation::acceptable);
}

}  // namespace attnjit::cli
