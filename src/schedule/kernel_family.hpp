// What choosing a schedule needs to know about the kernels of one pass and one kind of schedule.
#pragma once

#include <optional>
#include <string>

#include "call/request.hpp"
#include "ir/builder.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::detail {

using attention::Tiling;

/// Every schedule has these switches, on by default, where the target has the feature; but only forward starts early.
inline constexpr std::array feature_switches{
    std::pair{attention::switches::transposing_reads, ir::Feature::transposing_reads},
    std::pair{attention::switches::interleave, ir::Feature::scheduling},
    std::pair{attention::switches::start_early, ir::Feature::early_start}};

/// Whether the outputs can be cut into slices of this many columns.
inline bool is_slice(const attention::Variant& variant, int columns) {
  const int width = variant.value_width;
  return columns > 0 && columns <= 256 && width % columns == 0 &&
         columns % tile::SharedTile::slab_columns(width, variant.dtype) == 0;
}

inline int widest_slice(const attention::Variant& variant, int most) {
  while (most > 0 && !is_slice(variant, most)) --most;
  return most;
}

struct KernelFamily {
  /// The measured best, which may not fit a smaller GPU. Its switches are all the family's own.
  Tiling (*preferred)(const Request&, const ir::TargetInfo&);
  /// Why the kernels can't take a tiling, whatever memory there is.
  std::optional<std::string> (*objection)(const attention::Variant&, const Tiling&);
  attention::Budget (*budget)(const attention::Variant&, const Tiling&, const ir::TargetInfo&);
  void (*build)(ir::ProgramBuilder&, const attention::Variant&, const Tiling&);
};

const KernelFamily& forward_family(ScheduleKind kind);
const KernelFamily& backward_family(ScheduleKind kind);

}  // namespace attnjit::detail
