// Running a job in a child process, so that a kernel which faults or hangs takes only that process with it.
#pragma once

#include <functional>

#include <nlohmann/json.hpp>

namespace attnjit::cli {

/// Returns what `job` returns. If it throws, dies or outlasts the limit, the result is an object with a "failure", and
/// with "refused" set if that was a UsageError. A GPU's driver doesn't survive a fork, so the calling process must not
/// have used one.
nlohmann::json in_child_process(const std::function<nlohmann::json()>& job, int limit_seconds);

}  // namespace attnjit::cli
