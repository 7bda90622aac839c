// A block of the score matrix, seen in queries and keys whichever way round its tile is.
#pragma once

#include "tile/register_tile.hpp"

namespace attnjit::attention {

using ir::Value;
using ir::Variable;

/// Indices into the queries and into the keys of one head.
struct Position {
  Value query;
  Value key;
};

/// Consecutive queries or keys. A block at the edge may reach outside the sequence, on either side.
struct Span {
  Value first;
  int count = 0;

  Value last() const { return first + (count - 1); }
};

struct ScoreBlock {
  tile::RegisterTile tile;
  Position corner;
  /// Whether each query is a row of the tile (S) or a column (Sᵀ).
  tile::Axis query_axis = tile::Axis::row;

  Span queries() const { return {corner.query, along(query_axis, tile.layout().extent)}; }
  Span keys() const { return {corner.key, along(other(query_axis), tile.layout().extent)}; }

  /// Replaces each score by `change(score, position)`.
  template <class Change>
  void update(Change change) const {
    tile.update([&](const Value& score, const tile::Point& at) {
      return change(score, Position{corner.query + along(query_axis, at), corner.key + along(other(query_axis), at)});
    });
  }
};

}  // namespace attnjit::attention
