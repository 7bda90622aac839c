// Finding the fastest schedule by trying them, and keeping it for later runs. None of this happens unasked.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "attnjit/backward.hpp"
#include "attnjit/forward.hpp"

namespace attnjit {

struct Trial {
  Schedule schedule;
  /// Of one call, unless it failed.
  double seconds = 0;
  /// Why it couldn't be compiled, or how its results differed. Empty if it was timed.
  std::string failure{};
};

struct TuneOptions {
  Stream stream = nullptr;
  /// The default counts as one.
  int max_trials = 64;
  /// Called after each, on the calling thread.
  std::function<void(const Trial&)> progress{};
};

/// The winner for a configuration and a `ProblemClass` on one model of device.
struct Tuning {
  std::string model;
  std::string target;
  std::string problem;
  /// That of q and k which it was timed with.
  std::string shape;
  Schedule schedule;
  double seconds = 0;
  double default_seconds = 0;
};

/// Searches outwards from the default, keeping what `config.schedule` sets. A schedule is timed only if its results
/// agree with the default's. It overwrites the outputs, waits for the stream, and saves nothing.
Tuning tune(const Device& device, const Config& config, const ForwardTensors& tensors, const TuneOptions& options = {});
Tuning tune(const Device& device, const Config& config, const BackwardTensors& tensors,
            const TuneOptions& options = {});

/// $ATTNJIT_TUNING_FILE, or attnjit/tuning.json in $XDG_CONFIG_HOME or $HOME/.config; nothing if none of them is set.
/// A plan whose schedule is left wholly open is looked up there when it is first compiled in a process.
std::optional<std::filesystem::path> tuning_file();

// The file defaults to `tuning_file()`, and need not exist. One that is damaged is refused, and never overwritten.
std::vector<Tuning> read_tunings(const std::optional<std::filesystem::path>& file = {});
/// Replaces any entry for the same model, target and problem.
void save_tuning(const Tuning& tuning, const std::optional<std::filesystem::path>& file = {});

/// What such a plan would take from `tuning_file()`.
std::optional<Schedule> tuned_schedule(const Device& device, const Config& config, Pass pass,
                                       const ProblemClass& problem = {});

}  // namespace attnjit
