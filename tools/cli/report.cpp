#include "cli/report.hpp"

#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>

namespace attnjit::cli {

std::string describe(const Problem& problem) {
  const auto& [batch, heads, kv_heads, queries, keys] = problem.shape;
  const Config& config = problem.config;
  const Mask& mask = config.mask;
  std::string text = fmt::format("{}, {}, head_dim {}", name(problem.pass), name(config.dtype), config.head_dim);
  if (config.head_dim_v.value_or(config.head_dim) != config.head_dim)
    text += fmt::format("/{}", config.head_dim_v.value_or(0));
  if (const DType kv = config.kv_dtype.value_or(config.dtype); kv != config.dtype)
    text += fmt::format(", k and v in {}", name(kv));
  if (mask.causal) text += fmt::format(", causal ({})", name(mask.align));
  if (mask.window != Window{}) text += fmt::format(", window {},{}", mask.window.left, mask.window.right);
  if (mask.chunk != 0) text += fmt::format(", chunk {}", mask.chunk);
  if (!config.mask_function.empty()) text += ", mask function";
  if (!config.score_function.empty()) text += ", score function";
  if (config.softcap != 0) text += fmt::format(", softcap {}", config.softcap);
  if (config.dropout != 0) text += fmt::format(", dropout {}", config.dropout);
  for (const auto& [tensor, kind] : problem.problem_class.tensors) {
    const tools::TensorInfo* row = attention::find_tensor(tensor);
    if (row == nullptr || !row->is_matrix()) text += ", " + tensor;
  }
  return text + fmt::format(", batch {}, {}/{} heads, {} queries, {} keys", batch, heads, kv_heads, queries, keys);
}

std::string describe(const Problem& problem, const Schedule& schedule) {
  const int heads = schedule.block_h.value_or(1);
  const std::string lists(name_of(tools::TensorId::key_indices));
  const bool mixes_heads =
      heads == 0 || (problem.inputs.contains(lists) && tools::built_in(problem.config, lists) != nullptr);
  return fmt::format("{}, {} {} x {} keys, {} warps, {} stage(s)", name(schedule.kind.value_or(ScheduleKind{})),
                     schedule.block_m.value_or(0) / std::max(heads, 1), mixes_heads ? "rows" : "queries",
                     schedule.block_n.value_or(0), schedule.warps.value_or(0), schedule.stages.value_or(0));
}

bool report(std::FILE* stream, const std::vector<tools::Deviation>& deviations) {
  for (const tools::Deviation& deviation : deviations) {
    if (!deviation.checked()) {
      fmt::print(stream, "{:<4} not checked: it needs every row, and the problem is too large. Check a smaller one\n",
                 deviation.name);
      continue;
    }
    const bool sampled = deviation.rows_checked < deviation.rows;
    fmt::print(stream, "{:<4} error {:.2e} (at most {:.0e}) on {} rows: {}\n", deviation.name, deviation.error,
               deviation.tolerance,
               fmt::format(fmt::runtime(sampled ? "{} of {}" : "all {1}"), deviation.rows_checked, deviation.rows),
               deviation.acceptable() ? "ok" : "WRONG");
  }
  return std::ranges::all_of(deviations, &tools::Deviation::acceptable);
}

bool launch_and_check(const tools::Workload& workload) {
  constexpr double effort = 2e8;
  workload.launch();
  std::vector<tools::Deviation> deviations = workload.check(effort);
  std::erase_if(deviations, [](const tools::Deviation& each) {
    if (!each.checked()) fmt::print(stderr, "attnjit: {} is not checked, as the problem is too large\n", each.name);
    return !each.checked();
  });
  return std::ranges::all_of(deviations, &tools::Deviation::acceptable) || report(stderr, deviations);
}

void show_progress(std::string_view text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K{}", text);
}

}  // namespace attnjit::cli
