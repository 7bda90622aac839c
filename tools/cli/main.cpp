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

    CLI::App& dump_command =
        command(app_, "dump", "Print the code that is generated for a configuration. Needs no GPU", dump);
    add_inspection(dump_command);
    dump_command.add_option(
        "--emit", flags_.emit,
        "The form of the code: ir is attnjit's own, ptx or llvm is what the vendor's compiler takes, isa is the "
        "disassembly, and binary is the compiled file. Default: ptx, or llvm for AMD");
    dump_command.add_option("-o,--output", flags_.output, "A file to write instead of standard output");

    add_inspection(command(
        app_, "explain",
        "Show which schedule is chosen and why, and the registers and shared memory that its kernels use", explain));

    CLI::App& run_command = command(app_, "run", "Compute attention on tensors from files", run);
    run_command
        .add_option("input", flags_.files,
                    "Safetensors, .npz or .npy files that hold q, k, v and any optional tensors. If they hold do, the "
                    "gradient of o, backward runs too")
        ->required();
    run_command.add_option("-o,--output", flags_.output, "The safetensors file to write o, lse and any gradients to")
        ->required();
    add_configuration(run_command, flags_);
    add_place(run_command, flags_);
    add_launch(run_command, flags_);

    add_random(command(app_, "check", "Run on random input and compare with a float64 reference", check));

    CLI::App& bench_command = command(
        app_, "bench", "Time how long a configuration takes to generate, to compile, to launch and to run", bench);
    add_random(bench_command);
    bench_command.add_flag("--json", flags_.json, "Print the result as JSON");

    CLI::App& tune_command = command(app_, "tune", "Find the fastest schedule, and save it for later runs", tune);
    add_random(tune_command);
    tune_command.add_option("--max-trials", flags_.max_trials, "The greatest number of schedules to try")
        ->capture_default_str();
    tune_command.add_option("-o,--output", flags_.output,
                            "The tuning file to add the winner to. Default: the one that the library reads, which "
                            "$ATTNJIT_TUNING_FILE can move");
    tune_command.add_flag("--json", flags_.json, "Print the result and all trials as JSON");

    add_verify(command(app_, "verify",
                       "Test the schedules that have not met this GPU, and let them be its defaults if they are faster",
                       verify));

    CLI::App& cache =
        *app_.add_subcommand("cache", "List, fill or clear the disk cache of compiled kernels")->require_subcommand(1);
    command(cache, "list", "List the entries of the disk cache", cache_list);
    add_warm(command(cache, "warm",
                     "Compile a configuration, or a list of them, into the disk cache ahead of its first use",
                     cache_warm));
    command(cache, "clear", "Remove all entries of the disk cache", cache_clear);

    CLI::App& bundle =
        *app_.add_subcommand("bundle",
                             "Create or list a bundle, which is a file of compiled kernels to ship with a program")
             ->require_subcommand(1);
    CLI::App& create =
        command(bundle, "create", "Compile a list of configurations into a bundle. Needs no GPU", bundle_create);
    create.add_option("list", flags_.list, "A file with one configuration's flags on each line")->required();
    create.add_option("-o,--output", flags_.output, "The bundle to write")->required();
    create
        .add_option("--target", flags_.targets,
                    "The architectures to compile for, separated by commas, such as sm_80,sm_90a")
        ->required()
        ->delimiter(',')
        ->allow_extra_args(false);
    create.add_option(
        "--tuned-for", flags_.tuned_for,
        "Use the schedules that the tuning file holds for this model of GPU, named as the devices command prints it");
    command(bundle, "list", "List the plans that a bundle holds", bundle_list)
        .add_option("bundle", flags_.files, "The bundle to read")
        ->required()
        ->expected(1);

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

  void add_verify(CLI::App& app) {
    app.add_option("--schedule", flags_.schedule,
                   "The kind of schedule to test. Default: any that has not met such a GPU");
    app.add_option("--pass", flags_.pass, "The pass to test: forward or backward. Default: both");
    app.add_option("--time-limit", flags_.time_limit, "The seconds after which one problem counts as hung")
        ->capture_default_str();
    add_place(app, flags_);
  }

  void add_warm(CLI::App& app) {
    CLI::Option* list = app.add_option("--list", flags_.list, "A file with one configuration's flags on each line");
    add_code(app, flags_);
    for (CLI::Option* option : app.get_options()) {
      if (option != list && option != app.get_help_ptr()) list->excludes(option);
    }
    add_place(app, flags_);
  }

  // Adds the flags of the commands that run on random tensors.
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
