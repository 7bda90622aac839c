#include "attention/problem/tiling.hpp"

#include "support/arithmetic.hpp"
#include "support/error.hpp"
#include "tile/layout/layout.hpp"

namespace attnjit::attention {

Switches::Switches(Pass pass, ScheduleKind kind, const ir::TargetInfo& target,
                   std::initializer_list<std::pair<Switch, bool>> defaults) {
  for (const SwitchInfo& row : switch_table) {
    const auto place = static_cast<std::size_t>(row.id);
    owned_[place] = row.belongs_to(pass, kind);
    offered_[place] = owned_[place] && target.has(row.feature) && (row.suits == nullptr || row.suits(target));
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

Tiling as_built(const Variant& variant, Tiling tiling) {
  if (variant.tiles_single_queries()) tiling.block_h = tiling.block_m;
  return tiling;
}

Widths::Widths(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  const int granule = is_fp8(variant.dtype) || target.has(ir::Feature::mfma) ? 2 * tile::square : tile::square;
  const int deep = std::max(tile::deep_operand_depth(target, variant.dtype), granule);
  keys = round_up(variant.head_dim, variant.key_width % deep == 0 ? deep : granule);
  values = round_up(variant.head_dim_v, granule);
  // Paired warps run the same instructions on K and on V.
  if (tiling.has_and_uses(Switch::paired_warps)) keys = values = std::max(keys, values);
  const bool sliced = tiling.block_d < variant.value_width || tiling.operand_parts() > 1;
  key_slice = sliced ? tiling.block_d : keys;
  value_slice = sliced ? tiling.block_d : values;
}

}  // namespace attnjit::attention
