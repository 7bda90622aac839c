#include "emitters/ptx/toolchain.hpp"

#include <unistd.h>

#include <sstream>
#include <system_error>

#include "support/error.hpp"
#include "support/log.hpp"
#include "support/system.hpp"

namespace attnjit::ptx {
namespace {

// Runs `tool` on a file that holds `input`.
ProcessResult run_tool(std::string_view tool, std::vector<std::string> arguments, std::string_view input) {
  const auto program = find_tool(tool);
  if (!program) {
    device_error(
        "{} was not found on PATH, in $CUDA_HOME/bin or in /usr/local/cuda/bin; it comes with the CUDA toolkit", tool);
  }
  const TemporaryFolder folder;
  const auto source = folder.path() / "input";
  try {
    replace_file(source, input);
  } catch (const std::system_error& error) {
    device_error("can't write the input of {}: {}", tool, error.what());
  }
  arguments.insert(arguments.begin(), *program);
  arguments.push_back(source);
  ProcessResult result = run_process(std::move(arguments));
  if (result.status != 0)
    device_error("{} failed with status {}:\n{}", program->string(), result.status, result.errors);
  return result;
}

// Reads the number that ends just before `words` in the line, if the line has those words.
std::optional<int> number_before(const std::string& line, std::string_view words) {
  const std::size_t end = line.find(words);
  if (end == std::string::npos) return std::nullopt;
  return std::stoi(line.substr(line.rfind(' ', end - 1) + 1));
}

}  // namespace

std::optional<std::filesystem::path> find_tool(std::string_view tool) {
  std::string folders = environment("PATH").value_or("");
  if (const auto home = environment("CUDA_HOME")) folders += ":" + *home + "/bin";
  std::istringstream list(folders + ":/usr/local/cuda/bin");
  for (std::string folder; std::getline(list, folder, ':');) {
    std::filesystem::path candidate = std::filesystem::path(folder) / tool;
    if (!folder.empty() && access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return std::nullopt;
}

Assembly assemble(std::string_view text, const ir::TargetInfo& target) {
  const TemporaryFolder folder;
  const auto cubin = folder.path() / "module.cubin";
  const ProcessResult result = run_tool("ptxas", {"-v", "--gpu-name", std::string(target.name), "-o", cubin}, text);
  return {read_file(cubin).value_or(""), parse_report(result.errors)};
}

std::string disassemble(std::string_view cubin) { return run_tool("nvdisasm", {"--print-code"}, cubin).output; }

std::vector<KernelResources> parse_report(const std::string& report) {
  std::vector<KernelResources> kernels;
  std::vector<std::string> warnings;
  std::istringstream lines(report);
  for (std::string line; std::getline(lines, line);) {
    if (const std::size_t code = line.find("(C75"); code != std::string::npos) {
      warnings.push_back(line.substr(code));
    } else if (line.find("Compiling entry function") != std::string::npos) {
      const std::size_t start = line.find('\'') + 1;
      kernels.push_back({.name = line.substr(start, line.find('\'', start) - start)});
    } else if (!kernels.empty()) {
      if (const auto bytes = number_before(line, " bytes spill stores")) kernels.back().spilled_bytes = *bytes;
      if (const auto count = number_before(line, " registers")) kernels.back().registers = *count;
    }
  }
  // Warnings come before the kernels' own reports, so they are matched by name afterwards. A warning that names no
  // kernel is given to all of them.
  for (const std::string& warning : warnings) {
    for (KernelResources& kernel : kernels) {
      if (warning.find('\'' + kernel.name + '\'') != std::string::npos ||
          warning.find("function '") == std::string::npos) {
        kernel.warnings.push_back(warning);
      }
    }
  }
  return kernels;
}

}  // namespace attnjit::ptx
