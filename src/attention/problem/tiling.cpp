#include "attention/problem/tiling.hpp"

#include "support/error.hpp"

namespace attnjit::attention {

Switches::Switches(Pass pass, ScheduleKind kind, const ir::TargetInfo& target,
                   std::initializer_list<std::pair<Switch, bool>> defaults) {
  for (const SwitchInfo& row : switch_table) {
    const auto place = static_cast<std::size_t>(row.id);
    owned_[place] = row.belongs_to(pass, kind);
    offered_[place] = owned_[place] && target.has(row.feature) && row.vendor.value_or(target.vendor) == target.vendor;
    on_[place] = offered_[place] && row.gates_feature;
  }
  for (const auto& [id, on] : defaults) set(id, on);
}

std::vector<Switch> Switches::offered() const {
  std::vector<Switch> all;
  for (const SwitchInfo& row : switch_table) {
    if (offers(row.id)) all.push_back(row.id);
  }
  return all;
}

bool Switches::is_on(Switch id) const {
  ensure(owned_[static_cast<std::size_t>(id)], "the switch {} is not one of this kernel family's", describe(id).name);
  return on_[static_cast<std::size_t>(id)];
}

void Switches::set(Switch id, bool on) {
  if (is_on(id) != on && offers(id)) on_.flip(static_cast<std::size_t>(id));
}

}  // namespace attnjit::attention
