// The commands that compute attention once: run and check.
#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/output_file.hpp"
#include "cli/report.hpp"
#include "files/safetensors.hpp"

namespace attnjit::cli {
namespace {

bool has_coarse_lse(const tools::HostTensors& tensors) {
  const auto lse = tensors.find(key_of(TensorId::lse));
  if (lse == tensors.end() || lse->second.dtype != DType::f32) return false;
  for (std::int64_t n = 0; n < lse->second.size(); ++n) {
    if (tools::is_coarse(lse->second.get(n))) return true;
  }
  return false;
}

}  // namespace

int run(const Flags& flags) {
  const Problem problem(flags);
  if (!problem.file || !flags.output) throw UsageError("run needs a file to read, and -o with a file to write");
  if (flags.output->ends_with(".npz") || flags.output->ends_with(".npy")) {
    throw UsageError(
        fmt::format("-o {}: the output is a safetensors file, which safetensors.numpy.load_file reads", *flags.output));
  }
  OutputFile file(*flags.output);
  tools::HostTensors inputs = problem.read_inputs();
  const std::string residual = key_of(TensorId::lse_residual);
  if (has_coarse_lse(inputs) && !inputs.contains(residual)) {
    fmt::print(stderr,
               "attnjit: lse is too large to give some rows their right gradients; add the lse_residual that "
               "forward wrote, or leave out o and lse\n");
  }
  const tools::Workload workload = problem.workload(open_device(flags), std::move(inputs), tools::Residual::always);
  workload.launch();
  tools::HostTensors outputs = workload.outputs();
  if (!has_coarse_lse(outputs)) outputs.erase(residual);
  write_safetensors(outputs, [&](std::string_view piece) { file.write(piece); });
  file.commit();
  return 0;
}

int check(const Flags& flags) {
  const Problem problem(flags);
  const Device device = open_device(flags);
  const Schedule schedule = problem.compile(device);
  const tools::Workload workload = problem.workload(device, problem.random_inputs());
  workload.launch();
  fmt::print("{}\non {} ({}): {}\n", describe(problem), device.info().name, device.info().model,
             describe(problem, schedule));
  for (const auto& [kernel, cycles] : device.take_bank_cycles()) {
    if (cycles.reads.needed + cycles.writes.needed == 0) continue;
    fmt::print("{}: bank conflicts add {} cycles to {} of reads, and {} to {} of writes\n", kernel,
               cycles.reads.conflicts, cycles.reads.needed, cycles.writes.conflicts, cycles.writes.needed);
  }
  return report(stdout, workload.check()) ? 0 : exit_failure;
}

}  // namespace attnjit::cli
