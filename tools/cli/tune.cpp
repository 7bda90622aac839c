// The tune command, which searches for the fastest schedule and saves it in a tuning file.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/report.hpp"

namespace attnjit::cli {

int tune(const Flags& flags) {
  const Problem problem(flags);
  const Device device = open_device(flags);
  const std::optional<std::filesystem::path> file = flags.output ? *flags.output : tuning_file();
  if (!file) throw UsageError("there is nowhere to save the winner; give -o, or set ATTNJIT_TUNING_FILE or HOME");
  // A damaged file is refused before the work, not after it.
  read_tunings(file);

  show_progress("preparing");
  const tools::Workload workload = problem.workload(device, problem.random_inputs());
  if (!launch_and_check(workload)) return exit_failure;

  auto trials = nlohmann::ordered_json::array();
  const TuneOptions options{
      .max_trials = flags.max_trials, .progress = [&](const Trial& trial) {
        const std::string schedule = to_string(trial.schedule);
        trials.push_back({{"schedule", schedule}, {"seconds", trial.seconds}, {"failure", trial.failure}});
        if (!trial.failure.empty()) fmt::print(stderr, "attnjit: left out {}: {}\n", schedule, trial.failure);
        show_progress(
            fmt::format("trial {} of at most {}: {:.4f} ms", trials.size(), flags.max_trials, 1e3 * trial.seconds));
      }};
  const Tuning tuning = problem.pass == Pass::forward
                            ? attnjit::tune(device, problem.config, workload.forward_tensors(), options)
                            : attnjit::tune(device, problem.config, workload.backward_tensors(), options);
  show_progress("");
  save_tuning(tuning, file);

  if (flags.json) {
    const nlohmann::ordered_json result{{"problem", describe(problem)},
                                        {"model", tuning.model},
                                        {"schedule", to_string(tuning.schedule)},
                                        {"seconds", tuning.seconds},
                                        {"default_seconds", tuning.default_seconds},
                                        {"file", file->string()},
                                        {"trials", trials}};
    fmt::print("{}\n", result.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
    return 0;
  }
  fmt::print("{}\non {} ({}), of {} schedules: {}\n", describe(problem), device.info().name, tuning.model,
             trials.size(), to_string(tuning.schedule));
  fmt::print("{:.4f} ms, against the default's {:.4f} ms{}\nsaved in {}\n", 1e3 * tuning.seconds,
             1e3 * tuning.default_seconds, device.info().simulated ? ", which says nothing about a GPU" : "",
             file->string());
  return 0;
}

}  // namespace attnjit::cli
