// Prints hashes of all that attnjit generates for each case of the corpus, to show that a refactoring changed nothing.
#include <algorithm>

#include <fmt/format.h>

#include "attnjit/error.hpp"
#include "call/stored_name.hpp"
#include "cases.hpp"
#include "emitters/amdgcn/emit.hpp"
#include "emitters/ptx/emit.hpp"
#include "ir/printer.hpp"
#include "schedule/generated.hpp"
#include "stored/stored_program.hpp"
#include "support/hash.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace attnjit::corpus {
namespace {

constexpr std::string_view usage = R"(Usage: attnjit_corpus [--sample | --show NAME]

With no option, prints a line of hashes for each case.
  --sample     Prints about one case in 64, and leaves out LLVM's text, which depends on its version.
  --show NAME  Prints the texts that one case's hashes stand for.
)";

struct Part {
  std::string_view name;
  std::string text;
};

std::vector<Part> parts_of(const Case& each, bool with_llvm) try {
  const detail::Request request = each.request();
  const detail::Generated generated(request, each.target);
  const ir::Program& program = generated.program;
  std::vector<Part> parts{{"key", detail::stored_name(request)},
                          {"schedule", to_string(generated.schedule) + "\n" + join(generated.reasons, "\n")},
                          {"launch", detail::store_program(program).dump(1)},
                          {"ir", ir::print(program)}};
  if (program.target->vendor == ir::Vendor::nvidia) {
    parts.push_back({"ptx", ptx::emit(program)});
  } else if (with_llvm) {
    parts.push_back({"llvm", amdgcn::emit(program, amdgcn::Form::llvm)});
  }
  return parts;
} catch (const UsageError& error) {
  return {{"refused", error.what()}};
}

void print_hashes(const std::vector<Case>& cases, bool with_llvm) {
  std::vector<std::string> lines(cases.size());
  in_parallel(cases.size(), [&](std::size_t n) {
    try {
      const auto summary = [](const Part& part) { return fmt::format("{}={:.10}", part.name, hash(part.text)); };
      lines[n] = fmt::format("{}: {}\n", cases[n].name, join(parts_of(cases[n], with_llvm), " ", summary));
    } catch (const Error& error) {
      throw std::runtime_error(fmt::format("{}: {}", cases[n].name, error.what()));
    }
  });
  std::ranges::sort(lines);
  for (const std::string& line : lines) fmt::print("{}", line);
}

int run(const std::vector<std::string_view>& arguments) {
  const bool sample = arguments.size() == 1 && arguments[0] == "--sample";
  const bool show = arguments.size() == 2 && arguments[0] == "--show";
  if (!arguments.empty() && !sample && !show) {
    fmt::print(stderr, "{}", usage);
    return 2;
  }
  std::vector<Case> cases = all_cases();
  if (show) {
    const auto found = std::ranges::find(cases, arguments[1], &Case::name);
    if (found == cases.end()) throw UsageError(fmt::format("no case is named '{}'", arguments[1]));
    for (const Part& part : parts_of(*found, true)) fmt::print("== {}\n{}\n", part.name, part.text);
    return 0;
  }
  // A case's name alone decides whether it is in the sample, so a new case pushes no other out.
  if (sample) std::erase_if(cases, [](const Case& each) { return hash(each.name) >= "04"; });
  print_hashes(cases, !sample);
  return 0;
}

}  // namespace
}  // namespace attnjit::corpus

int main(int count, char** arguments) try {
  return attnjit::corpus::run({arguments + 1, arguments + count});
} catch (const std::exception& error) {
  std::fprintf(stderr, "attnjit_corpus: %s\n", error.what());
  return 1;
}
