// How a team's threads share out the rows of a tile that they read from global memory.
#pragma once

#include <functional>

#include "support/arithmetic.hpp"
#include "tile/layout/shared_tile.hpp"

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

/// Fills a tile through registers. `words_at` gives the contents of the chunk that starts at a place of the tile.
inline void fill_chunks(const Team& team, const SharedTile& to,
                        const std::function<std::vector<Value>(const Point&)>& words_at) {
  ir::Builder& builder = *team.builder;
  const int chunk_elements = ir::chunk_bytes / size_of(to.dtype());
  const int chunks_per_row = to.extent().column / chunk_elements;
  const int chunks = to.extent().row * chunks_per_row;
  builder.repeat(ceil_div(chunks, team.threads()), [&](const Value& pass) {
    const Value chunk = pass * team.threads() + team.thread();
    const Point at{chunk / chunks_per_row, chunk % chunks_per_row * chunk_elements};
    builder.in_lanes(chunk < chunks, [&] {
      const std::vector<Value> words = words_at(at);
      builder.store_shared(to.address(at), words);
    });
  });
}

}  // namespace attnjit::tile
