// The problems on which the verify command tries a schedule, and how it judges each.
#pragma once

#include <string>
#include <vector>

#include "cli/flags.hpp"

namespace attnjit::cli {

struct TrialProblem {
  enum class Addressing : std::uint8_t { dense, packed, paged };

  std::string name;
  Config config;
  tools::Shape shape;
  Addressing addressing = Addressing::dense;
  /// Whether the problem is typical enough for its speed to count.
  bool is_timed = false;
};

/// The simulator gets the same problems with fewer sequences, heads and rows.
std::vector<TrialProblem> trial_problems(Pass pass, ScheduleKind kind, bool simulated);

struct TrialResult {
  /// This says what is wrong, and is empty if nothing is.
  std::string failure;
  /// The largest error of an output, as a fraction of what is allowed.
  double error = 0;
  /// These are 0 if the schedule is the cooperative one, which nothing else can be timed against.
  double seconds = 0;
  double cooperative_seconds = 0;
};

/// Compares a sample of the rows with float64, and all of them with the cooperative schedule's. Throws UsageError if
/// the schedule doesn't take the problem.
TrialResult run_trial(const Device& device, const TrialProblem& problem, Pass pass, ScheduleKind kind);

}  // namespace attnjit::cli
