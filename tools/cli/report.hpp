// The text that several commands print: descriptions of problems and schedules, results of checks, and progress.
#pragma once

#include <cstdio>
#include <string>

#include "cli/flags.hpp"

namespace attnjit::cli {

std::string describe(const Problem& problem);
std::string describe(const Problem& problem, const Schedule& schedule);

/// Prints a line for each output, and returns whether all were checked and are acceptable.
bool report(std::FILE* stream, const std::vector<tools::Deviation>& deviations);

/// Runs the workload once, and returns whether a sample of its rows is right. It prints only if that fails, or if an
/// output can't be checked from a sample.
bool launch_and_check(const tools::Workload& workload);

/// Shows the text on standard error in place of the previous one, if that is a terminal.
void show_progress(std::string_view text);

}  // namespace attnjit::cli
