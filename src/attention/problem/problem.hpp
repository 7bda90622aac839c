// All that decides which kernels a call gets.
#pragma once

#include <array>

#include "attention/problem/variant.hpp"

namespace attnjit::attention {

/// The facts of a problem's class that stored names leave out. So a tuning or a bundle serves calls with any of them,
/// and a bundle has the schedule for a call with none.
struct Hints {
  /// These mean what they do in `ProblemClass`.
  bool short_sequences = false;
  int short_keys = 0;
  int short_queries = 0;
  bool grouped_heads = false;
  bool paired_tiles = false;
  bool medium_rows = false;
  /// This is for backward only. In forward, it is a part of the stored name.
  bool few_queries = false;
  /// True for forward if a window lets a query see at most 512 keys.
  bool narrow_window = false;

  /// The values that `short_keys` and `short_queries` can have.
  static constexpr std::array key_bounds{0, 16, 32, 64, 512};
  static constexpr std::array query_bounds{0, 128, 192, 256};

  /// Returns whether one small block holds all the keys.
  bool has_tiny_keys() const { return short_keys > 0 && short_keys <= 64; }

  auto operator<=>(const Hints&) const = default;
};

struct Problem {
  Variant variant;
  /// These three mean what they do in `ProblemClass`. They only pick the default schedule.
  Length length = Length::long_rows;
  Decode decode;
  bool few_queries = false;
  /// This means what it does in `ProblemClass`.
  bool large_groups = false;
  /// The parts of the schedule that the user has chosen.
  Schedule schedule;
  /// This is the last member, so that problems which differ only in it are neighbours when sorted.
  Hints hints;

  /// Returns the hints that the defaults follow. They ignore them if the user has set more of the schedule than its
  /// kind, since that may not suit the tiles that a hint leads to.
  Hints usable_hints() const { return schedule == Schedule{.kind = schedule.kind} ? hints : Hints{}; }

  auto operator<=>(const Problem&) const = default;
};

/// Returns whether rows of this many 16-bit numbers are wider than a cache line, and are no whole number of sectors.
inline bool straddles_sectors(std::int64_t columns) { return columns > 64 && columns % 16 != 0; }

/// Returns the default number of rows in a tile, if it has the heads of a single query.
inline int heads_for_one_query(const Problem& problem) { return std::max(problem.decode.heads, 16); }

}  // namespace attnjit::attention
