// How a team's threads share out the rows of a tile that they read from global memory.
#pragma once

#include "tile/layout/layout.hpp"

namespace attnjit::tile {

/// Neighbouring threads take neighbouring pieces of a slab's row, and the team moves down the tile in passes.
struct Sweep {
  Sweep(const Team& team, int slab_columns, int piece_elements)
      : lanes_per_row(slab_columns / piece_elements),
        rows_per_pass(team.threads() / lanes_per_row),
        start(position_of(team.thread(), {{lanes_per_row, {0, piece_elements}}, {rows_per_pass, {1, 0}}})) {}

  int lanes_per_row;
  int rows_per_pass;
  Point start;
};

}  // namespace attnjit::tile
