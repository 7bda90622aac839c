// The commands that launch no kernel: dump, explain and devices.
#include <algorithm>
#include <cstdio>

#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/drawing.hpp"
#include "cli/output_file.hpp"
#include "cli/report.hpp"

namespace attnjit::cli {
namespace {

std::string emit(const Code& code, const std::string& form) {
  if (form == "ir") return code.ir();
  if (form.empty() || form == code.language()) return code.text();
  if (form == "isa" || form == "sass") return code.isa();
  if (form == "binary" || form == "cubin") return code.binary();
  throw UsageError(
      fmt::format("--emit is '{}'; for this target use one of ir, {}, isa, binary", form, code.language()));
}

// Schedules are tuned for a model of GPU. --target without --device names no model, so it has no tuned schedule.
std::optional<Schedule> find_tuned(const Flags& flags, const Problem& problem) {
  if (flags.target && !flags.device) return std::nullopt;
  return tuned_schedule(flags.device ? open_device(flags) : Device::open(), problem.config, problem.pass,
                        problem.problem_class);
}

Code code_of(const Flags& flags, const Problem& problem) {
  Config config = problem.config;
  config.schedule = find_tuned(flags, problem).value_or(config.schedule);
  if (flags.device) return generate(config, problem.pass, open_device(flags), problem.problem_class);
  return generate(config, problem.pass, choose_target(flags), problem.problem_class);
}

void explain_main_loop(const InstructionMix& mix) {
  constexpr double large_matmul = 32 * 32 * 16;
  fmt::print("  main loop      {} matmuls, {} vector, {} scalar, {} shared, {} global\n", mix.matmuls, mix.vector,
             mix.scalar, mix.shared, mix.global);
  fmt::print(
      "                 {:.1f} vector and {:.1f} shared for each 32x32x16 product; {} matmuls run under a prefetch\n",
      mix.vector * large_matmul / mix.multiply_adds, mix.shared * large_matmul / mix.multiply_adds,
      mix.matmuls_under_prefetch);
}

void explain_kernels(const Code& code) {
  std::vector<KernelResources> resources;
  std::string why_unknown;
  try {
    resources = code.resources();
  } catch (const DeviceError& error) {
    why_unknown = error.what();
  }
  for (const KernelInfo& kernel : code.kernels()) {
    const auto used = std::ranges::find(resources, kernel.name, &KernelResources::name);
    const bool known = used != resources.end();
    fmt::print("\n{}\n  threads        {}\n  shared memory  {} bytes\n", kernel.name, kernel.threads,
               known ? used->shared_bytes.value_or(kernel.shared_bytes) : kernel.shared_bytes);
    if (!known) continue;
    fmt::print("  registers      {} a thread at launch\n  spills         {} bytes\n", used->registers,
               used->spilled_bytes);
    if (const std::optional<int> warps = used->occupancy)
      fmt::print("  occupancy      {} warp(s) on each SIMD\n", *warps);
    if (const std::optional<InstructionMix> mix = used->main_loop) explain_main_loop(*mix);
    for (const std::string& warning : used->warnings) fmt::print("  warning        {}\n", warning);
  }
  if (!why_unknown.empty()) fmt::print("\nRegisters and spills are unknown: {}\n", why_unknown);
}

}  // namespace

int dump(const Flags& flags) {
  const Code code = code_of(flags, Problem(flags));
  const std::string contents = emit(code, lower_case(flags.emit));
  if (!flags.output || *flags.output == "-") {
    std::fwrite(contents.data(), 1, contents.size(), stdout);
    return 0;
  }
  OutputFile file(*flags.output);
  file.write(contents);
  file.commit();
  return 0;
}

int explain(const Flags& flags) {
  const Problem problem(flags);
  const Target target = choose_target(flags);
  const Code code = code_of(flags, problem);
  fmt::print("{}\ntarget    {}\nschedule  {}\n", describe(problem), target.name(), describe(problem, code.schedule()));
  for (const auto& [option, on] : code.schedule().switches) fmt::print("switch    {}={}\n", option, on ? "on" : "off");
  if (find_tuned(flags, problem)) fmt::print("why       tuned, in {}\n", tuning_file().value_or("").string());
  for (const std::string& reason : code.reasons()) fmt::print("why       {}\n", reason);
  draw_mask(problem, code.schedule());
  explain_kernels(code);
  return 0;
}

int devices(const Flags& /*flags*/) {
  const std::vector<DeviceInfo> all = Device::list();
  const std::string standard = Device::open().info().name;
  for (const DeviceInfo& info : all) {
    fmt::print("{:<11} {:<7} {:>3} multiprocessors  {}{}\n", info.name, info.target.name(), info.multiprocessors,
               info.model, info.name == standard ? " (default)" : "");
  }
  if (!all.front().simulated) return 0;
  try {
    Device::open("cuda:0");
  } catch (const Error& error) {
    fmt::print(stderr, "attnjit: {}\n", error.what());
  }
  return 0;
}

}  // namespace attnjit::cli
