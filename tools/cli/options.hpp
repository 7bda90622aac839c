// The groups of flags that commands share.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/flags.hpp"

namespace attnjit::cli {

/// Adds --device and --target.
void add_place(CLI::App& app, Flags& flags);
/// Adds the flags that say which variant of attention to compute, and on which schedule.
void add_configuration(CLI::App& app, Flags& flags);
/// Adds the flags for the pass, the types and the shapes, for commands that are given no input tensors.
void add_problem(CLI::App& app, Flags& flags);
/// Adds every flag that shapes the generated code, for commands that launch no kernel.
void add_code(CLI::App& app, Flags& flags);
/// Adds the flags that matter only when a kernel is launched.
void add_launch(CLI::App& app, Flags& flags);

}  // namespace attnjit::cli
