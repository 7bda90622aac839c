// The command line as it was typed, and what it means.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/workload.hpp"
#include "files/tensor_files.hpp"

namespace attnjit::cli {

using tools::Access;
using tools::Job;
using tools::key_of;
using tools::Presence;
using tools::TensorId;

/// The values of all flags, as typed. Each command binds only those that it honours.
struct Flags {
  std::optional<std::string> device, target;
  std::optional<int> multiprocessors, multiprocessor_margin;
  /// The targets that a bundle is compiled for.
  std::vector<std::string> targets;
  std::string tuned_for;

  /// The input files of `run`, the files of --like, or the bundle that is listed.
  std::vector<std::string> files;
  std::optional<std::string> list, output;
  std::string layout = "bshd";

  std::optional<std::string> pass;
  std::string dtype = "bf16";
  int head_dim = 128;
  std::optional<int> head_dim_v;
  bool values_in_keys = false;
  bool q_rope = false;
  std::optional<std::string> kv_dtype, out_dtype;
  std::int64_t batch = 1;
  std::int64_t heads = 4;
  std::optional<std::int64_t> kv_heads, queries, keys;
  std::string strides = "aligned";

  bool causal = false;
  std::string align = "bottom-right";
  std::optional<std::string> window;
  int chunk = 0;
  std::optional<std::string> mask, score;
  std::optional<int> block_size;
  int index_block = 1;
  std::vector<std::string> gradients;
  std::optional<double> scale;
  double softcap = 0;
  double dropout = 0;
  std::optional<std::string> seed, offset;
  bool deterministic = false;
  bool batch_invariant = false;

  std::optional<std::string> schedule;
  std::optional<int> block_m, block_n, block_d, block_h, warps, stages, splits;
  std::vector<std::string> switches;

  std::string emit;
  bool json = false;
  int max_trials = TuneOptions{}.max_trials;
  int time_limit = 120;
};

/// The attention problem that the flags and their files describe. The constructor throws UsageError if there is none.
struct Problem {
  explicit Problem(const Flags& flags);

  /// Reads the inputs from the files, and warns of each tensor there that the pass doesn't use.
  tools::HostTensors read_inputs() const;
  /// Returns random inputs, except that the extras and the functions' tensors are read from the files.
  tools::HostTensors random_inputs() const;
  Schedule compile(const Device& device) const { return tools::compile(device, config, pass, problem_class); }
  tools::Workload workload(const Device& device, tools::HostTensors tensors,
                           tools::Residual residual = tools::Residual::for_backward) const {
    return {device, config, std::move(tensors), layout, options, gradients, residual};
  }

  Config config;
  Pass pass = Pass::forward;
  tools::Shape shape;
  tools::TensorLayout layout;
  RunOptions options;
  tools::Gradients gradients;
  tools::Descriptions inputs;
  ProblemClass problem_class;
  /// The file that gave the type and the shapes, if one did.
  std::optional<tools::TensorFiles> file;
};

/// Opens the device that the flags ask for. It says so on standard error if it falls back to the simulator.
Device open_device(const Flags& flags);

/// Returns the target for a command that launches nothing: the one that --target names, or else the target of --device
/// or of the default device.
Target choose_target(const Flags& flags);

/// Throws UsageError if the output is the same file as one of the inputs.
void check_not_input(const std::string& output, const std::vector<std::string>& inputs);

std::string lower_case(std::string text);

}  // namespace attnjit::cli
