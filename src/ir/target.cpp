#include "ir/target.hpp"

#include <algorithm>
#include <array>

#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace ir {
namespace {

constexpr unsigned bit(Feature feature) { return 1U << static_cast<int>(feature); }

constexpr unsigned ampere = bit(Feature::core) | bit(Feature::warp_matrix);
constexpr unsigned blackwell = ampere | bit(Feature::store_matrix) | bit(Feature::vector_atomics);
constexpr unsigned hopper = blackwell | bit(Feature::warpgroups);

constexpr auto table = std::to_array<TargetInfo>({
    {"sm_80", "a100 a800 a30", 80, 70, 110, 163 * kibibyte, ampere},
    {"sm_86", "a10 a10g a40 rtx3090", 86, 71, 111, 99 * kibibyte, ampere},
    {"sm_89", "l4 l40 l40s rtx4090", 89, 78, 118, 99 * kibibyte, ampere},
    {"sm_90a", "sm_90 h100 h200 h800 h20 gh200", 90, 80, 120, 227 * kibibyte, hopper, false},
    {"sm_100", "b100 b200 gb200", 100, 86, 127, 227 * kibibyte, blackwell},
    {"sm_120", "rtx5090", 120, 87, 128, 99 * kibibyte, blackwell},
});

}  // namespace

std::span<const TargetInfo> targets() { return table; }

const TargetInfo& describe(Target target) { return *std::ranges::find(table, target.name(), &TargetInfo::name); }

}  // namespace ir

Target Target::parse(std::string_view text) { return Target(find_spelling("target", text, ir::table).name); }

std::vector<Target> Target::all() {
  std::vector<Target> result;
  result.reserve(ir::table.size());
  for (const ir::TargetInfo& info : ir::table) result.push_back(Target(info.name));
  return result;
}

}  // namespace attnjit
