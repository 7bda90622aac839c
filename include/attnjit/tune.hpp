// Finding the fastest schedule by timing candidates, and keeping it for later runs. Nothing is tuned unless it is asked
// for.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "attnjit/backward.hpp"
#include "attnjit/forward.hpp"

namespace attnjit {

/// The outcome of trying one schedule.
struct Trial {
  Schedule schedule;
  /// The time of one call. It is 0 if the trial failed.
  double seconds = 0;
  /// Says why the schedule couldn't be compiled, or how its results differed from the default's. It is empty if the
  /// schedule was timed.
  std::string failure{};
};

struct TuneOptions {
  Stream stream = nullptr;
  /// The most schedules to try, counting the default.
  int max_trials = 64;
  /// This is called after each trial, on the thread that called `tune`.
  std::function<void(const Trial&)> progress{};
};

/// The fastest schedule found for one configuration and `ProblemClass` on one model of device.
struct Tuning {
  std::string model;
  std::string target;
  std::string problem;
  /// The shapes of q and k that the schedule was timed with, as text.
  std::string shape;
  Schedule schedule;
  double seconds = 0;
  double default_seconds = 0;
};

/// Searches outwards from the default schedule, keeping whatever `config.schedule` sets. A schedule is timed only if
/// its results agree with the default's. Tuning overwrites the output tensors and waits for the stream. It saves
/// nothing: pass the result to `save_tuning`.
Tuning tune(const Device& device, const Config& config, const ForwardTensors& tensors, const TuneOptions& options = {});
Tuning tune(const Device& device, const Config& config, const BackwardTensors& tensors,
            const TuneOptions& options = {});

/// Returns the path of the tuning file: $ATTNJIT_TUNING_FILE, or else attnjit/tuning.json in $XDG_CONFIG_HOME or
/// $HOME/.config. Returns nothing if none of those variables is set. A plan whose schedule is left wholly open is
/// looked up in this file when it is first compiled in a process.
std::optional<std::filesystem::path> tuning_file();

// In the next two functions, the file defaults to `tuning_file()` and need not exist. A damaged file is refused, and
// never overwritten.
std::vector<Tuning> read_tunings(const std::optional<std::filesystem::path>& file = {});
/// Adds a tuning to the file, replacing any entry for the same model, target and problem.
void save_tuning(const Tuning& tuning, const std::optional<std::filesystem::path>& file = {});

/// Returns the schedule that a plan for these arguments would take from `tuning_file()`, or nothing if it would take
/// none.
std::optional<Schedule> tuned_schedule(const Device& device, const Config& config, Pass pass,
                                       const ProblemClass& problem = {});

}  // namespace attnjit
