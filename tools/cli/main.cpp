// The grammar of the command line. A command takes only the flags that it honours.
#include <cstdio>
#include <exception>
#include <new>

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"

namespace attnjit::cli {
namespace {

class Grammar {
 public:
  Grammar() {
    app_.set_version_flag("--version", std::string(version()));
    app_.require_subcommand(0, 1);

    CLI::App& dump_command = command(app_, "dump", "Print a configuration's code. Needs no GPU", dump);
    add_code(dump_command);
    dump_command.add_option("--emit", flags_.emit, "ir, ptx, llvm, isa or binary. Default: ptx, or llvm for AMD");
    dump_command.add_option("-o,--output", flags_.output, "A file to write instead of standard output");

    add_code(command(app_, "explain", "Show the schedule that is chosen, why, and what it uses", explain));

    CLI::App& run_command = command(app_, "run", "Compute attention on the tensors of a safetensors file", run);
    run_command.add_option("input", flags_.file, "A file with q, k and v; with do, backward runs too")->required();
    run_command.add_option("-o,--output", flags_.output, "The file for o, lse and the gradients")->required();
    add_common(run_command);
    add_launch(run_command);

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
    add_code(command(cache, "warm", "Compile a configuration ahead of its first use", cache_warm));
    command(cache, "clear", "Remove its entries", cache_clear);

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

  void add_common(CLI::App& app) {
    app.option_defaults()->group("Where");
    app.add_option("--device", flags_.device,
                   "cuda:N, hip:N or sim:TARGET. Default: the first GPU, or else the simulator");
    app.add_option("--target", flags_.target,
                   "sm_80, sm_86, sm_89, sm_90a, sm_100, sm_120, gfx90a, gfx942 or gfx950. Default: the device's own");

    app.option_defaults()->group("Attention");
    app.add_flag("--causal", flags_.causal, "Hide the keys after each query's position");
    app.add_option("--align", flags_.align, "Where the queries stand among the keys: bottom-right or top-left")
        ->capture_default_str();
    app.add_option("--window", flags_.window,
                   "LEFT,RIGHT: how far before and after its position a query sees; -1 is unbounded");
    app.add_option("--chunk", flags_.chunk, "Hide the keys outside each query's chunk of this many positions");
    app.add_option("--mask", flags_.mask,
                   "A condition on b, h, q, kv and the file's tensors, such as 'kv <= q || kv < 40'");
    app.add_option("--block-size", flags_.block_size,
                   "The queries, and the keys, of a block of the file's block_mask. Default: 128");
    app.add_option("--score", flags_.score, "What a score becomes, such as 'score - 0.1 * abs(q - kv)'");
    app.add_option("--gradient", flags_.gradients, "A tensor of --score whose gradient is wanted")
        ->allow_extra_args(false);
    app.add_option("--scale", flags_.scale, "Multiplies the scores. Default: 1/sqrt(head_dim)");
    app.add_option("--softcap", flags_.softcap, "Squeeze the scores into this bound with tanh");
    app.add_option("--dropout", flags_.dropout, "The probability that a weight is dropped");
    app.add_option("--out-dtype", flags_.out_dtype, "f32 keeps forward's o from being rounded");
    app.add_flag("--deterministic", flags_.deterministic,
                 "Make backward give the same bits on every run, as forward does");
    app.add_flag("--batch-invariant", flags_.batch_invariant,
                 "Give a sequence the same bits whatever else is in its batch");
    app.add_option("--layout", flags_.layout, "The order of the tensors' axes: bshd or bhsd")->capture_default_str();

    app.option_defaults()->group("Schedule (chosen for you if not given)");
    app.add_option("--schedule", flags_.schedule, "cooperative or specialised");
    app.add_option("--block-m", flags_.block_m, "Rows of a tile: its queries, times --block-h");
    app.add_option("--block-n", flags_.block_n, "Keys in a tile");
    app.add_option("--block-d", flags_.block_d, "Columns of an output that a block computes");
    app.add_option("--block-h", flags_.block_h, "Query heads that share a tile, in forward");
    app.add_option("--splits", flags_.splits, "Blocks that share each tile's keys, in forward; 0 fills the device");
    app.add_option("--warps", flags_.warps, "Warps that compute");
    app.add_option("--stages", flags_.stages, "Buffers for each tensor that streams through shared memory");
    app.add_option("--switch", flags_.switches, "NAME=on or NAME=off; explain lists the names")
        ->allow_extra_args(false);
  }

  void add_shape(CLI::App& app) {
    app.option_defaults()->group("Problem");
    app.add_option("--pass", flags_.pass, "forward or backward. Default: forward, unless --like's file holds do");
    CLI::Option* like = app.add_option("--like", flags_.file,
                                       "Take the types, the shapes and the optional tensors from a safetensors file");
    for (CLI::Option* option : {
             app.add_option("--dtype", flags_.dtype, "f16, bf16, f32, e4m3 or e4m3fnuz")->capture_default_str(),
             app.add_option("--kv-dtype", flags_.kv_dtype,
                            "e4m3 or e4m3fnuz, under 16-bit queries. Default: as --dtype"),
             app.add_option("--head-dim", flags_.head_dim, "Of q and k: 1 to 512")->capture_default_str(),
             app.add_option("--head-dim-v", flags_.head_dim_v, "Of v and o. Default: as --head-dim"),
             app.add_option("--batch", flags_.batch, "Sequences")->capture_default_str(),
             app.add_option("--heads", flags_.heads, "Query heads")->capture_default_str(),
             app.add_option("--kv-heads", flags_.kv_heads, "Default: as many as query heads"),
             app.add_option("--queries", flags_.queries, "Default: as many as keys, or 1024"),
             app.add_option("--keys", flags_.keys, "Default: as many as queries, or 1024"),
         }) {
      like->excludes(option);
    }
  }

  // For commands that launch kernels.
  void add_launch(CLI::App& app) {
    app.add_option("--seed", flags_.seed, "Chooses dropout's mask. Default: 0")->group("Attention")->type_name("UINT");
    app.add_option("--offset", flags_.offset, "Likewise")->group("Attention")->type_name("UINT");
    app.add_option("--multiprocessors", flags_.multiprocessors, "How many the simulator has. Default: 4")
        ->group("Where");
  }

  // For commands that generate code but have no tensors.
  void add_code(CLI::App& app) {
    add_shape(app);
    app.add_option("--strides", flags_.strides, "aligned, or any for the code that takes every tensor")
        ->capture_default_str();
    add_common(app);
    app.option_defaults()->group("Options");
  }

  // For commands that make up their own tensors.
  void add_random(CLI::App& app) {
    add_shape(app);
    add_common(app);
    add_launch(app);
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
