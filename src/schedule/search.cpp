#include "schedule/search.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace attnjit::detail {
namespace {

using attention::max_splits;
using attention::Switch;
using attention::Tiling;
constexpr int max_block_h = 64;

// One of the four numbers of a schedule that the search varies. It may be any multiple of `step` up to `most`.
struct Field {
  std::string_view name;
  std::string_view flag;
  std::optional<int> Schedule::* wanted;
  int Tiling::* chosen;
  int step;
  int most;

  // Returns the field's values in order of their distance from `centre`. Of two that are equally near, the smaller
  // comes first.
  std::vector<int> values_around(int centre) const {
    std::vector<int> values;
    for (int value = step; value <= most; value += step) values.push_back(value);
    std::ranges::sort(values, {}, [&](int value) { return std::pair(std::abs(value - centre), value); });
    return values;
  }
};

// The search gives up the default of a later field in this list sooner than that of an earlier one.
std::array<Field, 4> fields(const attention::KernelFamily& family) {
  return {{{"block_m", "--block-m", &Schedule::block_m, &Tiling::block_m, 16, 512},
           {"warps", "--warps", &Schedule::warps, &Tiling::warps, family.warp_step, 16},
           {"block_n", "--block-n", &Schedule::block_n, &Tiling::block_n, 16, 256},
           {"stages", "--stages", &Schedule::stages, &Tiling::stages, 1, 8}}};
}

}  // namespace

Search::Search(const Request& request, const ir::TargetInfo& target, const KernelFamily& family)
    : request_(request), target_(target), family_(family), preferred_(family.preferred(request, target)) {}

void Search::check_ranges(const Schedule& wanted) const {
  for (const Field& field : fields(family_)) {
    const int value = (wanted.*field.wanted).value_or(field.step);
    if (value >= field.step && value <= field.most && value % field.step == 0) continue;
    refuse("{} is {}; the {} schedule takes {} to {}{}", field.name, value, name(family_.kind), field.step, field.most,
           field.step > 1 ? fmt::format(" in steps of {}", field.step) : "");
  }
  const bool forward = family_.pass == Pass::forward;
  if (const int splits = wanted.splits.value_or(1); splits != 1 && (!forward || splits < 0 || splits > max_splits)) {
    refuse("splits is {}; forward takes 1 to {} or 0 for automatic, and backward 1", splits, max_splits);
  }
  if (const int heads = wanted.block_h.value_or(1);
      heads != 1 && (!forward || heads > max_block_h || heads < 0 || std::popcount<unsigned>(heads) > 1)) {
    refuse("block_h is {}; forward takes a power of two up to {} or 0 for whole groups, and backward 1", heads,
           max_block_h);
  }
  if (wanted.block_h.value_or(1) != 1 && request_.variant.has_chosen_keys())
    refuse("with key_indices, a tile has block_m heads of one query, so block_h can't be set");
  const int width = request_.variant.value_width;
  if (const int columns = wanted.block_d.value_or(preferred_.tiling.block_d);
      columns != preferred_.tiling.block_d && !is_slice(request_.variant, columns)) {
    refuse("block_d is {}; it must be at most 256, and be the padded head dim {} or divide it in multiples of {}",
           columns, width, tile::SharedTile::slab_columns(width, request_.variant.dtype));
  }
  const attention::Switches& switches = preferred_.tiling.switches;
  for (const auto& [option, on] : wanted.switches) {
    const attention::SwitchInfo* row = attention::find_switch(option);
    if (row != nullptr && switches.offers(row->id)) continue;
    const auto name_of = [](Switch id) { return describe(id).name; };
    refuse("the {} {} schedule has no switch '{}'; it has {}", name(family_.kind), name(family_.pass), option,
           join(switches.offered(), ", ", name_of));
  }
}

Tiling Search::overlay(const Schedule& wanted) const {
  Tiling tiling = preferred_.tiling;
  for (const Field& field : fields(family_))
    tiling.*field.chosen = (wanted.*field.wanted).value_or(tiling.*field.chosen);
  tiling.block_d = wanted.block_d.value_or(tiling.block_d);
  const auto planned = wanted.switches.find(std::string(describe(Switch::work_items).name));
  tiling.splits = wanted.splits.value_or(planned != wanted.switches.end() && planned->second ? 0 : tiling.splits);
  tiling.block_h = wanted.block_h.value_or(tiling.packs_groups() ? 0 : std::gcd(tiling.block_h, tiling.block_m));
  if (tiling.splits != 0 && tiling.switches.offers(Switch::work_items)) tiling.switches.set(Switch::work_items, false);
  for (const auto& [option, on] : wanted.switches) tiling.switches.set(attention::find_switch(option)->id, on);
  return tiling;
}

std::optional<std::string> Search::problem(const Tiling& tiling) const {
  const Tiling built = as_built(request_.variant, tiling);
  if (auto objection = family_.objection(request_.variant, built)) return objection;
  const attention::Budget budget = family_.budget(request_.variant, built, target_);
  const int head_dim = request_.variant.head_dim;
  if (budget.shared_bytes > target_.shared_bytes) {
    return fmt::format(
        "head_dim {} with block_m {}, block_n {} and {} stage(s) needs {} KiB of shared memory; {} has {} KiB",
        head_dim, tiling.block_m, tiling.block_n, tiling.stages, ceil_div(budget.shared_bytes, kibibyte), target_.name,
        target_.shared_bytes / kibibyte);
  }
  if (budget.registers > budget.register_limit) {
    return fmt::format(
        "head_dim {} with block_m {} and block_n {} on {} warps needs about {} registers a thread; there are {}",
        head_dim, tiling.block_m, tiling.block_n, tiling.warps, budget.registers, budget.register_limit);
  }
  return std::nullopt;
}

std::optional<Tiling> Search::complete(const Schedule& wanted) const {
  Tiling tiling = overlay(wanted);
  return vary_fields(wanted, tiling, 0) ? std::optional(tiling) : std::nullopt;
}

std::string Search::suggestion(const Schedule& wanted) const {
  const auto all = fields(family_);
  for (const Field& field : {all[2], all[3], all[0], all[1]}) {
    if (!(wanted.*field.wanted)) continue;
    for (const int value : field.values_around((wanted.*field.wanted).value_or(0))) {
      Schedule changed = wanted;
      changed.*field.wanted = value;
      if (complete(changed)) return fmt::format("Try {} {}.", field.flag, value);
    }
  }
  return "Leave the schedule open to get one that fits.";
}

bool Search::vary_fields(const Schedule& wanted, Tiling& tiling, std::size_t index) const {
  const auto all = fields(family_);
  if (index == all.size()) {
    std::vector<Switch> open = tiling.switches.offered();
    std::erase_if(open, [&](Switch id) { return wanted.switches.contains(std::string(describe(id).name)); });
    return vary_switches(tiling, open);
  }
  const Field& field = all[index];
  if (wanted.*field.wanted) return vary_fields(wanted, tiling, index + 1);
  for (const int value : field.values_around(preferred_.tiling.*field.chosen)) {
    // More stages than the default would only take more memory, so they can't make a tiling fit.
    if (field.chosen == &Tiling::stages && value > preferred_.tiling.stages) continue;
    tiling.*field.chosen = value;
    if (vary_fields(wanted, tiling, index + 1)) return true;
  }
  return false;
}

bool Search::vary_switches(Tiling& tiling, std::span<const Switch> open) const {
  if (open.empty()) return !problem(tiling);
  for (int tries = 0; tries < 2; ++tries) {
    if (vary_switches(tiling, open.subspan(1))) return true;
    tiling.switches.set(open.front(), !tiling.uses(open.front()));
  }
  return false;
}

}  // namespace attnjit::detail
