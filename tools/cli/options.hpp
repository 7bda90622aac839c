// The groups of flags that commands share.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/flags.hpp"

namespace attnjit::cli {

/// --device and --target.
void add_place(CLI::App& app, Flags& flags);
/// What to compute, and the schedule.
void add_configuration(CLI::App& app, Flags& flags);
/// The pass, the types and the shapes, for commands that have no tensors of their own.
void add_problem(CLI::App& app, Flags& flags);
/// All that shapes the code, for commands that launch none.
void add_code(CLI::App& app, Flags& flags);
/// For commands that do.
void add_launch(CLI::App& app, Flags& flags);

}  // namespace attnjit::cli
