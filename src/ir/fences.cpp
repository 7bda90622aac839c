#include "ir/fences.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

namespace attnjit::ir {
namespace {

using Buffers = std::set<int>;

bool add_all(Buffers& to, const Buffers& more) {
  const std::size_t before = to.size();
  to.insert(more.begin(), more.end());
  return to.size() > before;
}

// Tells whether a fence can move up past this instruction. It must leave the divergent region in which one lane
// arrives, since all the lanes have read. It also passes waits, since a fence costs least while matmuls still run.
bool may_follow_fence(const Instruction& instruction) {
  if (instruction.op == Op::begin_if) return !instruction.attributes.uniform;
  const Effect effect = describe(instruction.op).effect;
  return instruction.op == Op::wait || effect == Effect::arithmetic || effect == Effect::invariant;
}

// Finds the buffers that the kernel gives back to TMA, keyed by the place where a fence for them would go.
std::map<std::size_t, Buffers> find_releases(const std::vector<Instruction>& body) {
  std::map<int, Buffers> stages_of_barrier;
  int expecting = 0;
  for (const Instruction& each : body) {
    if (each.op == Op::mbarrier_expect) expecting = each.attributes.buffer;
    if (is_refill(each.op)) stages_of_barrier[expecting].insert(each.attributes.buffer);
  }
  std::map<std::size_t, Buffers> releases;
  for (std::size_t at = 0; at < body.size(); ++at) {
    const bool arrives = body[at].op == Op::mbarrier_arrive || body[at].op == Op::peer_arrive;
    if (!arrives || !stages_of_barrier.contains(body[at].attributes.buffer)) continue;
    std::size_t place = at;
    while (place > 0 && may_follow_fence(body[place - 1])) --place;
    add_all(releases[place], stages_of_barrier[body[at].attributes.buffer]);
  }
  return releases;
}

// Follows the buffers that may have been read since the last fence, along every path.
class Unfenced {
 public:
  explicit Unfenced(const std::vector<Instruction>& body) : releases_(find_releases(body)) {
    // The end of a loop may carry a read back to its start.
    for (bool changed = !releases_.empty(); std::exchange(changed, false);) {
      read_.clear();
      for (std::size_t at = 0; at < body.size(); ++at) changed |= step(body[at], at);
    }
  }

  std::set<std::size_t> fences;

 private:
  struct Region {
    Op opener;
    std::size_t start;
    /// These are the unfenced buffers that reach the region's end by paths other than the present one.
    Buffers others;
  };

  bool step(const Instruction& instruction, std::size_t at) {
    if (const auto release = releases_.find(at); release != releases_.end()) {
      if (std::ranges::any_of(release->second, [&](int buffer) { return read_.contains(buffer); })) fences.insert(at);
      if (fences.contains(at)) read_.clear();
    }
    bool changed = false;
    switch (instruction.op) {
      case Op::load_shared:
      case Op::load_matrix: read_.insert(instruction.attributes.buffer); break;
      case Op::proxy_fence: read_.clear(); break;
      case Op::begin_if: regions_.push_back({Op::begin_if, at, read_}); break;
      case Op::begin_else: std::swap(read_, regions_.back().others); break;
      case Op::begin_loop:
        add_all(read_, carried_[at]);
        regions_.push_back({Op::begin_loop, at, {}});
        break;
      case Op::break_if:
        add_all(std::ranges::find(regions_.rbegin(), regions_.rend(), Op::begin_loop, &Region::opener)->others, read_);
        break;
      case Op::end_loop: changed = add_all(carried_[regions_.back().start], std::exchange(read_, {})); [[fallthrough]];
      case Op::end_if:
        add_all(read_, regions_.back().others);
        regions_.pop_back();
        break;
      default: break;
    }
    return changed;
  }

  std::map<std::size_t, Buffers> releases_;
  /// For each loop, keyed by its start, these are the unfenced buffers that one iteration carries into the next.
  std::map<std::size_t, Buffers> carried_;
  std::vector<Region> regions_;
  Buffers read_;
};

}  // namespace

void fence_refills(Kernel& kernel) {
  const std::set<std::size_t> places = Unfenced(kernel.body).fences;
  for (const std::size_t place : std::views::reverse(places))
    kernel.body.insert(kernel.body.begin() + static_cast<std::ptrdiff_t>(place), {.op = Op::proxy_fence});
}

}  // namespace attnjit::ir
