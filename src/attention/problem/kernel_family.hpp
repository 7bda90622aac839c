// A kernel family: the kernels of one pass in one kind of schedule, with all that choosing among them needs to know.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "attention/problem/problem.hpp"
#include "attention/problem/tiling.hpp"
#include "support/error.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::attention {

/// Says why something can't be done, or is empty if it can.
using Objection = std::optional<std::string>;

/// What a tiling needs, which is known before any code is built.
struct Budget {
  int shared_bytes = 0;
  /// An estimate of the registers that each thread needs, and the most that it can have.
  int registers = 0;
  int register_limit = 0;
};

/// The tiling that a family prefers for a problem. It may not fit a smaller GPU, where the search shrinks it.
struct Preference {
  Tiling tiling;
  std::string_view reason;
};

struct KernelFamily {
  Pass pass;
  ScheduleKind kind;
  /// The number of warps that compute is a multiple of this.
  int warp_step = 1;
  /// What a target needs for these kernels to multiply fp8 without widening it.
  ir::Feature fp8_matmul = ir::Feature::warp_fp8;
  /// True if the family's kernels bring a bias that suits `StagedBias` through shared memory.
  bool stages_bias = false;
  /// False if the family's kernels have never run on a GPU. See `TargetInfo::withholds_unproved`.
  bool is_proved = true;
  /// The reason given when this family is the first choice, such as "has TMA and wgmma". In that message it follows the
  /// target's name.
  std::string_view advantage{};

  /// What a target needs for the family to be considered at all, unless it is asked for.
  ir::Feature meant_for = ir::Feature::core;
  /// Says whether the family is meant for this kind of attention. If it isn't, the reasons for a choice don't mention
  /// it, and `obstacle` must refuse the problem. It is null if the family is meant for every kind.
  bool (*is_meant_for)(const Variant&) = nullptr;
  /// Says why no tiling of this family can take the problem. It is null if the family takes every problem.
  Objection (*obstacle)(const Problem&, const ir::TargetInfo&) = nullptr;
  /// Says why a later family should be the default, although this one could take the problem. It may be null.
  Objection (*reservation)(const Problem&) = nullptr;
  Preference (*preferred)(const Problem&, const ir::TargetInfo&);
  /// Says why the kernels can't take a tiling, whatever memory there is.
  Objection (*objection)(const Variant&, const Tiling&);
  Budget (*budget)(const Variant&, const Tiling&, const ir::TargetInfo&);
  void (*build)(ir::ProgramBuilder&, const Variant&, const Tiling&);
};

/// A row of a family's table of defaults. The first row that applies wins.
template <class Tiles>
struct DefaultRow {
  bool applies;
  Tiles tiles;
  std::string_view reason;
};

template <class Tiles>
DefaultRow<Tiles> first_that_applies(std::initializer_list<DefaultRow<Tiles>> rows) {
  const auto* found = std::ranges::find(rows, true, &DefaultRow<Tiles>::applies);
  ensure(found != rows.end(), "no default applies");
  return *found;
}

/// Returns whether the outputs can be cut into slices of this many columns.
inline bool is_slice(const Variant& variant, int columns) {
  const int width = variant.value_width;
  return columns > 0 && columns <= 256 && width % columns == 0 &&
         columns % tile::SharedTile::slab_columns(width, variant.dtype) == 0;
}

inline int widest_slice(const Variant& variant, int most) {
  while (most > 0 && !is_slice(variant, most)) --most;
  return most;
}

}  // namespace attnjit::attention
