// The tuner. It tries all neighbours of the best schedule so far, and moves to the fastest for as long as that gains.
#include "attnjit/tune.hpp"

#include <chrono>
#include <set>

#include "call/classify.hpp"
#include "call/public_call.hpp"
#include "call/stored_name.hpp"
#include "run/device_state.hpp"
#include "stored/bundles.hpp"
#include "stored/tuning_file.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"
#include "tuning/neighbours.hpp"
#include "tuning/output_check.hpp"
#include "tuning/timing.hpp"

namespace attnjit {
namespace {

// A candidate must be faster by this factor, since a smaller gain is within the noise of timing.
constexpr double least_gain = 1.01;

struct Candidate {
  Trial trial;
  std::shared_ptr<const detail::Executable> executable{};
};

class Tuner {
 public:
  Tuner(const Device& device, const Config& config, Pass pass, detail::CallTensors tensors, const TuneOptions& options)
      : device_(device),
        config_(config),
        tensors_(tensors),
        options_(options),
        request_(config, pass, detail::classify(tensors)) {}

  Tuning search() {
    if (options_.max_trials < 1) refuse("max_trials is {}; it must be positive", options_.max_trials);
    const Target target = device_.info().target;
    detail::check_may_compile(request_, target);
    Candidate first{{detail::Generated(request_, detail::usable_target(device_)).schedule}};
    compile(first);
    first.executable->validate(tensors_, config_);
    detail::OutputCheck check(device_, tensors_, config_.dtype, options_.stream);
    check.poison();
    run_once(first);
    check.remember();
    first.trial.seconds = time(first);
    report(first);

    Candidate best = first;
    for (bool moved = true; moved;) {
      const std::optional<Candidate> fastest =
          try_all(detail::neighbours(request_, detail::usable_target(device_), best.trial.schedule), check);
      // The fastest of many is partly the luckiest, so it is timed again.
      moved = fastest && least_gain * time(*fastest) < time(best);
      if (moved) best = *fastest;
    }
    const double default_seconds = time(first);
    return {device_.info().model,
            std::string(target.name()),
            detail::stored_name(request_),
            fmt::format("q [{}], k [{}]", join(entry_of(tensors_, detail::TensorId::q).view.shape),
                        join(entry_of(tensors_, detail::TensorId::k).view.shape)),
            best.trial.schedule,
            best.executable == first.executable ? default_seconds : time(best),
            default_seconds};
  }

 private:
  std::optional<Candidate> try_all(const std::vector<Schedule>& schedules, const detail::OutputCheck& check) {
    std::vector<Candidate> candidates;
    for (const Schedule& schedule : schedules) {
      if (std::ssize(tried_) < options_.max_trials && tried_.insert(schedule).second)
        candidates.push_back({{schedule}});
    }
    in_parallel(candidates.size(), [&](std::size_t n) {
      try {
        compile(candidates[n]);
      } catch (const Error& error) {
        candidates[n].trial.failure = error.what();
      }
    });
    std::optional<Candidate> fastest;
    for (Candidate& candidate : candidates) {
      Trial& trial = candidate.trial;
      if (trial.failure.empty()) {
        check.poison();
        run_once(candidate);
        trial.failure = check.difference();
      }
      if (trial.failure.empty()) trial.seconds = time(candidate);
      if (trial.failure.empty() && (!fastest || trial.seconds < fastest->trial.seconds)) fastest = candidate;
      report(candidate);
    }
    return fastest;
  }

  // This bypasses the memory cache, which would keep the losing candidates loaded on the device.
  void compile(Candidate& candidate) const {
    detail::Request request = request_;
    request.schedule = candidate.trial.schedule;
    candidate.executable = detail::Executable::compile(device_, request, tensors_);
  }

  void report(const Candidate& candidate) {
    tried_.insert(candidate.trial.schedule);
    if (options_.progress) options_.progress(candidate.trial);
  }

  // Grows the workspace to suit the candidate, and returns a function that enqueues one launch of it.
  std::function<void()> launcher(const Candidate& candidate) {
    const std::size_t bytes = candidate.executable->workspace_size(tensors_, config_);
    if (workspace_.size() < bytes) workspace_ = device_.allocate(bytes);
    const RunOptions options{options_.stream, {workspace_.data(), workspace_.size()}};
    return [this, &candidate, options] { candidate.executable->run(tensors_, config_, options); };
  }

  void run_once(const Candidate& candidate) {
    launcher(candidate)();
    device_.synchronize(options_.stream);
  }

  double time(const Candidate& candidate) {
    const detail::Bursts bursts{.count = 3, .seconds = 6e-3, .rest = std::chrono::milliseconds(20)};
    return detail::time_launch(device_, options_.stream, launcher(candidate), bursts).seconds;
  }

  const Device& device_;
  const Config& config_;
  detail::CallTensors tensors_;
  const TuneOptions& options_;
  detail::Request request_;
  std::set<Schedule> tried_;
  Buffer workspace_;
};

}  // namespace

Tuning tune(const Device& device, const Config& config, const ForwardTensors& tensors, const TuneOptions& options) {
  return Tuner(device, config, Pass::forward, detail::Call(tensors), options).search();
}

Tuning tune(const Device& device, const Config& config, const BackwardTensors& tensors, const TuneOptions& options) {
  return Tuner(device, config, Pass::backward, detail::Call(tensors), options).search();
}

std::optional<Schedule> tuned_schedule(const Device& device, const Config& config, Pass pass,
                                       const ProblemClass& problem) {
  const Schedule schedule =
      detail::tuned({config, pass, problem}, detail::usable_target(device), device.info().model).schedule;
  return schedule == config.schedule ? std::nullopt : std::optional(schedule);
}

}  // namespace attnjit
