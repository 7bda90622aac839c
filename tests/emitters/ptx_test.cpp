#include <algorithm>
#include <deque>
#include <future>
#include <set>

#include "attnjit/attnjit.hpp"
#include "emitters/ptx/emit.hpp"
#include "emitters/ptx/toolchain.hpp"
#include "harness/catch.hpp"
#include "runtime/probes.hpp"
#include "support/log.hpp"

namespace attnjit::test {
namespace {

// A choice holds an index into each of the lists in `generate_choice`.
using Choice = std::array<int, 8>;

std::vector<Target> nvidia_targets() {
  std::vector<Target> targets = Target::all();
  std::erase_if(targets, [](Target target) { return ir::describe(target).vendor != ir::Vendor::nvidia; });
  return targets;
}

Code generate_choice(const Choice& choice) {
  const auto [where, head_dim, dtype, mask, scale, strides, length, pass] = choice;
  const std::vector<Target> targets = nvidia_targets();
  const bool extra = where == std::ssize(targets);
  const bool has_bf16 = extra || targets[where].name() != "sm_75";
  Config config{.dtype = dtype == 0 && has_bf16 ? DType::bf16 : DType::f16,
                .head_dim = std::array{32, 64, 96, 128, 192, 256}.at(head_dim),
                .mask = {mask > 0, mask == 2 ? Align::top_left : Align::bottom_right}};
  if (scale == 1) config.scale = -1;
  if (extra) config.schedule.kind = ScheduleKind::cooperative;
  config.deterministic = pass == 2;
  return generate(config, pass == 0 ? Pass::forward : Pass::backward, extra ? Target::parse("sm_90a") : targets[where],
                  {static_cast<Strides>(strides), static_cast<Length>(length)});
}

std::vector<Choice> all_choices() {
  const Choice choice_counts{static_cast<int>(nvidia_targets().size()) + 1, 6, 2, 3, 2, 2, 2, 3};
  std::vector<Choice> all(1);
  for (std::size_t axis = 0; axis < choice_counts.size(); ++axis) {
    for (Choice choice : std::vector(all)) {
      while (++choice[axis] < choice_counts[axis]) all.push_back(choice);
    }
  }
  return all;
}

// Greedily picks choices until every pair of values has been seen together.
std::vector<Choice> pairwise(const std::vector<Choice>& all) {
  std::vector<bool> seen(std::size_t{1} << 16);
  const auto for_pairs = [](const Choice& choice, auto visit) {
    for (std::size_t a = 0; a < choice.size(); ++a) {
      for (std::size_t b = 0; b < a; ++b) visit(a << 12 | b << 8 | choice[a] << 4 | choice[b]);
    }
  };
  const auto gain = [&](const Choice& choice) {
    int fresh = 0;
    for_pairs(choice, [&](std::size_t pair) { fresh += seen[pair] ? 0 : 1; });
    return fresh;
  };
  std::vector<Choice> sample;
  for (Choice best = all[0]; gain(best) > 0; best = std::ranges::max(all, {}, gain)) {
    for_pairs(best, [&](std::size_t pair) { seen[pair] = true; });
    sample.push_back(best);
  }
  return sample;
}

// Describes what is wrong with the machine code, or returns an empty string if nothing is.
std::string assess(const std::string& text, const Code& code) {
  std::string problems;
  for (const KernelResources& kernel : code.resources()) {
    if (kernel.registers == 0) problems += " no report";
    if (kernel.spilled_bytes > 0) problems += " " + kernel.name + " spills " + std::to_string(kernel.spilled_bytes);
    for (const std::string& warning : kernel.warnings) problems += " " + warning;
  }
  return problems.empty() ? "fine" : text.substr(0, text.find(".version")) + problems;
}

}  // namespace

TEST_CASE("PTX says what it is, in the oldest version that suffices", "[ptx]") {
  const Config config{.head_dim = 64, .mask = {.causal = true}};
  const auto text = [&](const char* target) { return generate(config, Pass::forward, Target::parse(target)).text(); };
  CHECK_THAT(text("sm_80"), says("// forward sm_80 bf16 head_dim=64 causal cooperative") && says(".version 7.0\n"));
  CHECK_THAT(text("sm_90a"), says(".version 8.0\n.target sm_90a") && says("// Softmax"));
  const std::string again = text("sm_90a");
  CHECK(text("sm_90a") == again);
}

TEST_CASE("The assembler's report is read kernel by kernel", "[ptx]") {
  const auto kernels = ptx::parse_report(
      "ptxas info    : (C7510) Potential Performance Loss: serialized in the function 'b'\n"
      "ptxas info    : Compiling entry function 'a' for 'sm_90a'\n"
      "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
      "ptxas info    : Used 40 registers, used 1 barriers\n"
      "ptxas info    : Compiling entry function 'b' for 'sm_90a'\n"
      "    8 bytes stack frame, 12 bytes spill stores, 16 bytes spill loads\n"
      "ptxas info    : Used 168 registers\n");
  REQUIRE(kernels.size() == 2);
  CHECK((kernels[0].registers == 40 && kernels[0].spilled_bytes == 0 && kernels[0].warnings.empty()));
  CHECK((kernels[1].name == "b" && kernels[1].registers == 168 && kernels[1].spilled_bytes == 12));
  CHECK(kernels[1].warnings.size() == 1);
}

TEST_CASE("Every probe assembles, with the watchdog too", "[ptxas]") {
  if (!ptx::find_tool("ptxas")) return skip("ptxas is not installed");
  for (const auto& [name, probe] : probes()) {
    const ir::Program program = probe.build();
    CHECK(ptx::assemble(ptx::emit(program, {.watchdog = true}), *program.target).cubin.starts_with("\177ELF"));
  }
}

TEST_CASE("Default configurations assemble with no spills and no serialised wgmmas", "[ptxas]") {
  if (!ptx::find_tool("ptxas")) return skip("ptxas is not installed");
  const std::vector<Choice> choices =
      environment_flag("ATTNJIT_TEST_EXHAUSTIVE") ? all_choices() : pairwise(all_choices());
  std::set<std::size_t> done;
  std::deque<std::future<std::string>> running;
  const auto finish_until = [&](std::size_t left) {
    for (; running.size() > left; running.pop_front()) CHECK(running.front().get() == "fine");
  };
  for (const Choice& choice : choices) {
    const Code code = generate_choice(choice);
    const std::string text = code.text();
    if (done.insert(std::hash<std::string>{}(text)).second)
      running.push_back(std::async(std::launch::async, assess, text, code));
    finish_until(std::thread::hardware_concurrency());
  }
  finish_until(0);
}

}  // namespace attnjit::test
