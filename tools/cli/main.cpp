// The grammar of the command line. A command takes only the flags that it honours.
#include <cstdio>
#include <exception>
#include <new>

#include "cli/commands.hpp"
#include "cli/options.hpp"

namespace attnjit::cli {
namespace {

class Grammar {
 public:
  Grammar() {
    app_.set_version_flag("--version", std::string(version()));
    app_.require_subcommand(0, 1);

    CLI::App& dump_command = command(app_, "dump", "Print a configuration's code. Needs no GPU", dump);
    add_inspection(dump_command);
    dump_command.add_option("--emit", flags_.emit, "ir, ptx, llvm, isa or binary. Default: ptx, or llvm for AMD");
    dump_command.add_option("-o,--output", flags_.output, "A file to write instead of standard output");

    add_inspection(command(app_, "explain", "Show the schedule that is chosen, why, and what it uses", explain));

    CLI::App& run_command = command(app_, "run", "Compute attention on tensors from files", run);
    run_command
        .add_option("input", flags_.files,
                    "Safetensors, .npz or .npy files with q, k and v; with do, backward runs too")
        ->required();
    run_command.add_option("-o,--output", flags_.output, "The safetensors file for o, lse and the gradients")
        ->required();
    add_configuration(run_command, flags_);
    add_place(run_command, flags_);
    add_launch(run_command, flags_);

    add_random(command(app_, "check", "Run on random input and compare with a float64 reference", check));

    CLI::App& bench_command = command(app_, "bench", "Time a configuration", bench);
    add_random(bench_command);
    bench_command.add_flag("--json", flags_.json, "Print the result as JSON");

    CLI::App& tune_command = command(app_, "tune", "Find the fastest schedule, and save it for later runs", tune);
    add_random(tune_command);
    tune_command.add_option("--max-trials", flags_.max_trials, "How many schedules to try")->capture_default_str();
    tune_command.add_option("-o,--output", flags_.output, "The tuning file to add to. Default: the one that is in use");
    tune_command.add_flag("--json", flags_.json, "Print the result and all trials as JSON");

    CLI::App& cache =
        *app_.add_subcommand("cache", "Look after the disk cache of compiled kernels")->require_subcommand(1);
    command(cache, "list", "List its entries", cache_list);
    add_warm(command(cache, "warm", "Compile a configuration, or a list of them, ahead of its first use", cache_warm));
    command(cache, "clear", "Remove its entries", cache_clear);

    CLI::App& bundle = *app_.add_subcommand("bundle", "Ship compiled kernels in a file")->require_subcommand(1);
    CLI::App& create = command(bundle, "create", "Compile a list of configurations. Needs no GPU", bundle_create);
    create.add_option("list", flags_.list, "A file with one configuration's flags on each line")->required();
    create.add_option("-o,--output", flags_.output, "The bundle to write")->required();
    create.add_option("--target", flags_.targets, "One or more, with commas between")
        ->required()
        ->delimiter(',')
        ->allow_extra_args(false);
    create.add_option("--tuned-for", flags_.tuned_for, "A model of GPU whose schedules to take from the tuning file");
    command(bundle, "list", "List its plans", bundle_list).add_option("bundle", flags_.files)->required()->expected(1);

    command(app_, "devices", "List the GPUs and the simulated targets", devices);
  }

  int execute(int count, char** arguments) {
    try {
      app_.parse(count, arguments);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : exit_usage;
    }
    if (chosen_ != nullptr) return chosen_(flags_);
    std::fputs(app_.help().c_str(), stderr);
    return exit_usage;
  }

 private:
  using Command = int (*)(const Flags&);

  CLI::App& command(CLI::App& parent, const char* name, const char* description, Command function) {
    return *parent.add_subcommand(name, description)->callback([this, function] { chosen_ = function; });
  }

  void add_inspection(CLI::App& app) {
    add_code(app, flags_);
    add_place(app, flags_);
    app.option_defaults()->group("Options");
  }

  void add_warm(CLI::App& app) {
    CLI::Option* list = app.add_option("--list", flags_.list, "A file with one configuration's flags on each line");
    add_code(app, flags_);
    for (CLI::Option* option : app.get_options()) {
      if (option != list && option != app.get_help_ptr()) list->excludes(option);
    }
    add_place(app, flags_);
  }

  // For commands that make up their own tensors.
  void add_random(CLI::App& app) {
    add_problem(app, flags_);
    add_configuration(app, flags_);
    add_place(app, flags_);
    add_launch(app, flags_);
    app.option_defaults()->group("Options");
  }

  CLI::App app_{"FlashAttention kernels, generated at run time", "attnjit"};
  Flags flags_;
  Command chosen_ = nullptr;
};

int fail(const char* message, int status) {
  std::fprintf(stderr, "attnjit: %s\n", message);
  return status;
}

}  // namespace
}  // namespace attnjit::cli

int main(int count, char** arguments) {
  using namespace attnjit::cli;
  try {
    const int status = Grammar().execute(count, arguments);
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0 ? status
                                                                : fail("can't write to standard output", exit_failure);
  } catch (const attnjit::UsageError& error) {
    return fail(error.what(), exit_usage);
  } catch (const std::bad_alloc&) {
    return fail("out of host memory; try a smaller shape", exit_failure);
  } catch (const std::exception& error) {
    return fail(error.what(), exit_failure);
  }
}
