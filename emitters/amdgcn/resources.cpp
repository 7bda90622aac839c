#include "emitters/amdgcn/resources.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <sstream>
#include <utility>

namespace attnjit::amdgcn {
namespace {

struct Line {
  std::string mnemonic;
  std::string operands;

  bool is_matmul() const { return mnemonic.starts_with("v_mfma") || mnemonic.starts_with("v_wmma"); }
  bool is_global() const { return mnemonic.starts_with("buffer_") || mnemonic.starts_with("global_"); }
  bool is_prefetch() const { return is_global() && operands.ends_with(" lds"); }
  bool jumps() const { return mnemonic == "s_branch" || mnemonic.starts_with("s_cbranch"); }
};

// A listing holds one kernel's instructions, and the places of its labels.
struct Listing {
  std::vector<Line> lines;
  std::map<std::string, int> labels;

  std::vector<int> successors(int at) const {
    std::vector<int> next;
    const Line& line = lines[at];
    if (line.jumps()) next.push_back(labels.at(line.operands));
    if (line.mnemonic != "s_branch" && line.mnemonic != "s_endpgm" && at + 1 < std::ssize(lines))
      next.push_back(at + 1);
    return next;
  }
};

// LLVM lays the two arms of a branch out one after the other, and a constant in a scalar register tells the second
// whether the first has run. A path remembers the last such constant, so that it can't take both arms.
struct Flag {
  std::string place;
  bool is_set = false;

  Flag after(const Line& line) const {
    const std::string written = line.operands.substr(0, line.operands.find(','));
    if (line.mnemonic == "s_mov_b64" && (line.operands.ends_with(", 0") || line.operands.ends_with(", -1")))
      return {written, line.operands.ends_with('1')};
    if (line.operands == "vcc, exec, " + place) return {"vcc", is_set == (line.mnemonic == "s_and_b64")};
    return written == place || (place == "vcc" && line.jumps()) ? Flag{} : *this;
  }

  /// Returns whether a branch is taken, if that is known. Some lane is always active.
  std::optional<bool> decides(const Line& line) const {
    if (line.mnemonic == "s_cbranch_execnz") return true;
    if (place != "vcc" || !line.mnemonic.starts_with("s_cbranch_vcc")) return std::nullopt;
    return is_set == line.mnemonic.ends_with("nz");
  }

  auto operator<=>(const Flag&) const = default;
};

// Finds the path that a loop usually takes. That is the one with the most matmuls, then the most traffic with memory,
// then the fewest other instructions, so it skips masks, rescaling and the loads that check their rows.
class UsualStep {
 public:
  explicit UsualStep(const Listing& listing) : listing_(listing), on_stack_(listing.lines.size()) { explore(0); }

  std::vector<Line> find() const {
    std::vector<Line> best;
    std::int64_t best_worth = 0;
    for (const auto& [last, first] : back_edges_) {
      const auto [worth, path] = best_path(first, last);
      if (worth <= best_worth || std::ranges::none_of(path, &Line::is_matmul)) continue;
      best = path;
      best_worth = worth;
    }
    return best;
  }

 private:
  static std::int64_t worth_of(const Line& line) {
    if (line.is_matmul()) return std::int64_t{1} << 32;
    return line.is_prefetch() || line.mnemonic.starts_with("global_atomic") ? 1 << 16 : -1;
  }

  // The search is depth first, and keeps a stack of its own because a kernel can be tens of thousands of instructions
  // long.
  void explore(int start) {
    std::vector<bool> seen(on_stack_.size());
    std::vector<std::pair<int, std::vector<int>>> stack;
    const auto enter = [&](int at) {
      seen[at] = on_stack_[at] = true;
      stack.emplace_back(at, listing_.successors(at));
    };
    enter(start);
    while (!stack.empty()) {
      auto& [at, next] = stack.back();
      if (next.empty()) {
        on_stack_[at] = false;
        sorted_.push_front(at);
        stack.pop_back();
        continue;
      }
      const int target = next.back();
      next.pop_back();
      if (on_stack_[target]) back_edges_.emplace_back(at, target);
      if (!seen[target]) enter(target);
    }
  }

  bool goes_back(int from, int to) const { return std::ranges::count(back_edges_, std::pair(from, to)) > 0; }

  std::vector<int> onward_from(int at, const Flag& flag) const {
    std::vector<int> next = listing_.successors(at);
    if (const std::optional<bool> taken = flag.decides(listing_.lines[at]); taken && !goes_back(at, next.front()))
      next = {*taken ? next.front() : next.back()};
    std::erase_if(next, [&](int to) { return goes_back(at, to); });
    return next;
  }

  std::pair<std::int64_t, std::vector<Line>> best_path(int first, int last) const {
    struct Way {
      std::int64_t worth;
      int at;
      const Way* previous;
    };
    std::map<int, std::map<Flag, Way>> ways{{first, {{Flag{}, {0, first, nullptr}}}}};
    for (const int at : sorted_) {
      const Line& line = listing_.lines[at];
      for (const auto& [flag, way] : ways[at]) {
        for (const int next : onward_from(at, flag)) {
          const Way onward{way.worth + worth_of(line), next, &way};
          Way& known = ways[next].try_emplace(flag.after(line), onward).first->second;
          if (known.worth < onward.worth) known = onward;
        }
      }
    }
    if (ways[last].empty()) return {};
    const Way& best =
        std::ranges::max_element(ways[last], {}, [](const auto& way) { return way.second.worth; })->second;
    std::vector<Line> path;
    for (const Way* way = &best; way != nullptr; way = way->previous) path.push_back(listing_.lines[way->at]);
    std::ranges::reverse(path);
    return {best.worth, path};
  }

  const Listing& listing_;
  std::vector<bool> on_stack_;
  /// The instructions are sorted here so that every edge except a back edge goes forward.
  std::deque<int> sorted_;
  std::vector<std::pair<int, int>> back_edges_;
};

// Counts the matmuls that run while a prefetch is in flight. It goes round the loop twice, so that a prefetch from the
// step before counts.
int matmuls_under_prefetch(const std::vector<Line>& step) {
  constexpr std::string_view counter = "vmcnt(";
  std::deque<bool> running;
  int count = 0;
  for (int lap = 0; lap < 2; ++lap) {
    count = 0;
    for (const Line& line : step) {
      if (line.is_global()) running.push_back(line.is_prefetch());
      if (line.is_matmul() && std::ranges::count(running, true) > 0) ++count;
      const std::size_t found = line.operands.find(counter);
      if (found == std::string::npos) continue;
      for (const int left = std::stoi(line.operands.substr(found + counter.size())); std::ssize(running) > left;) {
        running.pop_front();
      }
    }
  }
  return count;
}

std::optional<InstructionMix> main_loop(const Listing& listing) {
  const std::vector<Line> step = UsualStep(listing).find();
  if (step.empty()) return std::nullopt;
  InstructionMix mix{.matmuls_under_prefetch = matmuls_under_prefetch(step)};
  for (const Line& line : step) {
    if (line.is_matmul()) {
      // The shape is part of the mnemonic, as in v_mfma_f32_16x16x32_bf16.
      std::istringstream shape(line.mnemonic.substr(std::string_view("v_mfma_f32_").size()));
      int m = 0;
      int n = 0;
      int k = 0;
      char times = 0;
      shape >> m >> times >> n >> times >> k;
      mix.multiply_adds += m * n * k;
      ++mix.matmuls;
    } else if (line.mnemonic.starts_with("v_")) {
      ++mix.vector;
    } else if (line.mnemonic.starts_with("ds_")) {
      ++mix.shared;
    } else {
      ++(line.is_global() ? mix.global : mix.scalar);
    }
  }
  return mix;
}

}  // namespace

std::vector<KernelResources> parse_resources(const std::string& isa) {
  std::vector<KernelResources> kernels;
  Listing listing;
  std::istringstream lines(isa);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string first;
    words >> first >> std::ws;
    if (first == ";" && !kernels.empty()) {
      words >> first;
      if (first == "NumVgprs:" || first == "TotalNumVgprs:") words >> kernels.back().registers;
      if (first == "ScratchSize:") words >> kernels.back().spilled_bytes;
      if (first == "LDSByteSize:") words >> kernels.back().shared_bytes.emplace();
      if (first == "Occupancy:") words >> kernels.back().occupancy.emplace();
      continue;
    }
    std::string rest;
    std::getline(words, rest, ';');
    rest.erase(rest.find_last_not_of(" \t") + 1);
    if (first == ".amdhsa_kernel")
      kernels.push_back({.name = rest, .main_loop = main_loop(std::exchange(listing, {}))});
    if (first.starts_with(".LBB"))
      listing.labels[first.substr(0, first.size() - 1)] = static_cast<int>(listing.lines.size());
    if (line.starts_with('\t') && !first.empty() && std::isalpha(first[0]) != 0) listing.lines.push_back({first, rest});
  }
  return kernels;
}

}  // namespace attnjit::amdgcn
