// The verify command, which tests a schedule that has not met the user's GPU, and records whether it may be the
// default.
#include <cmath>
#include <cstdio>

#include <fmt/core.h>

#include "cli/child_process.hpp"
#include "cli/commands.hpp"
#include "cli/trials.hpp"

namespace attnjit::cli {
namespace {

using Json = nlohmann::json;

DeviceInfo describe_device(const Flags& flags) {
  const Json found = in_child_process(
      [&] {
        const DeviceInfo info = open_device(flags).info();
        return Json{info.name, info.model, info.target.name(), info.multiprocessors, info.simulated};
      },
      flags.time_limit);
  if (found.contains("refused")) throw UsageError(found.at("failure").get<std::string>());
  if (found.contains("failure")) throw DeviceError(found.at("failure").get<std::string>());
  return {found[0], found[1], Target::parse(found[2].get<std::string>()), found[3], found[4]};
}

Json try_in_child(Flags flags, const DeviceInfo& device, const TrialProblem& problem, const Verification& subject) {
  flags.device = device.name;
  const auto job = [&] {
    // The library would otherwise remind the user of this very command.
    if (std::freopen("/dev/null", "w", stderr) == nullptr) throw DeviceError("can't open /dev/null");
    const TrialResult result = run_trial(open_device(flags), problem, subject.pass, subject.kind);
    if (!result.failure.empty()) return Json{{"failure", result.failure}};
    return Json{{"error", result.error}, {"seconds", result.seconds}, {"cooperative", result.cooperative_seconds}};
  };
  return in_child_process(job, flags.time_limit);
}

// Prints a line for each problem, and stops at the first that fails. A schedule must take some of them to pass.
void test(const Flags& flags, const DeviceInfo& device, Verification& subject) {
  std::vector<double> ratios;
  std::string refusal;
  for (const TrialProblem& problem : trial_problems(subject.pass, subject.kind, device.simulated)) {
    fmt::print("  {:<32}", problem.name);
    const Json outcome = try_in_child(flags, device, problem, subject);
    if (outcome.contains("refused")) {
      refusal = outcome.at("failure");
      fmt::print("left out: {}\n", refusal);
      continue;
    }
    subject.passed = !outcome.contains("failure");
    if (!subject.passed) return fmt::print("FAILED: {}\n", outcome.at("failure").get<std::string>());
    fmt::print("ok, error {:.2f} of the limit", outcome.at("error").get<double>());
    if (const double seconds = outcome.at("seconds"), other = outcome.at("cooperative"); seconds > 0) {
      fmt::print(", {:.3f} ms against {:.3f}", 1e3 * seconds, 1e3 * other);
      if (problem.is_timed) ratios.push_back(other / seconds);
    }
    fmt::print("\n");
  }
  if (!subject.passed) throw UsageError(refusal);
  subject.speedup = 1;
  for (const double ratio : ratios) subject.speedup *= std::pow(ratio, 1 / static_cast<double>(ratios.size()));
}

std::string conclusion(const DeviceInfo& device, const Verification& result, bool is_unproved) {
  const bool has_fallback = result.kind != ScheduleKind::cooperative;
  const bool decides = is_unproved && has_fallback && !device.simulated;
  if (!result.passed) return decides ? "failed, so the cooperative schedule stays the default" : "failed";
  if (!has_fallback || device.simulated) return "passed";
  std::string text = fmt::format("passed, at {:.2f} times the speed of the cooperative schedule", result.speedup);
  if (!decides) return text;
  return text + (result.speedup > 1 ? "; it is now the default here" : ", which stays the default");
}

}  // namespace

int verify(const Flags& flags) {
  if (flags.time_limit < 1) throw UsageError("--time-limit must be at least 1 second");
  const std::optional<ScheduleKind> named =
      flags.schedule ? std::optional(parse_schedule_kind(*flags.schedule)) : std::nullopt;
  const std::vector<Pass> passes =
      flags.pass ? std::vector{parse_pass(*flags.pass)} : std::vector{Pass::forward, Pass::backward};
  const DeviceInfo device = describe_device(flags);
  // A damaged file is refused before the work, not after it.
  if (!device.simulated) read_verifications();
  fmt::print("attnjit {} on {} ({}), target {}, {} multiprocessors\n", version(), device.name, device.model,
             device.target.name(), device.multiprocessors);
  int status = 0;
  for (const Pass pass : passes) {
    const std::optional<ScheduleKind> unproved = unproved_schedule(device.target, pass);
    const std::optional<ScheduleKind> kind = named ? named : unproved;
    if (!kind) {
      fmt::print("{}: no schedule for {} awaits a test; --schedule names one to test anyway\n", name(pass),
                 device.target.name());
      continue;
    }
    Verification result{device.model, std::string(device.target.name()), std::string(version()), pass, *kind};
    fmt::print("{} {}\n", name(*kind), name(pass));
    test(flags, device, result);
    if (!device.simulated) save_verification(result);
    fmt::print("{} {} {}\n", name(*kind), name(pass), conclusion(device, result, kind == unproved));
    if (!result.passed) status = exit_failure;
  }
  return status;
}

}  // namespace attnjit::cli
