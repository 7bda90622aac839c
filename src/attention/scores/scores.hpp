// A block of the score matrix, seen in queries and keys whichever way round its tile is.
#pragma once

#include <optional>

#include "attention/addressing/sequences.hpp"
#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::attention {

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
  Head head;
  /// Both are multiples of 16, unless heads share the tile.
  Position corner;
  /// Whether each query is a row of the tile (S) or a column (Sᵀ).
  tile::Axis query_axis = tile::Axis::row;
  /// The block's part of the bias, with a row for each query, if the schedule has loaded it.
  std::optional<tile::SharedTile> bias{};
  /// Whether it needs masking, if that is known already.
  std::optional<Value> partial{};

  Span queries() const { return {corner.query, along(query_axis, tile.layout().extent) / head.together}; }
  Span keys() const { return {corner.key, along(other(query_axis), tile.layout().extent)}; }

  /// One for each register.
  std::vector<Position> positions() const {
    std::vector<Position> result;
    for (const tile::Point& at : tile.positions()) {
      result.push_back(
          {corner.query + head.query_in(along(query_axis, at)), corner.key + along(other(query_axis), at)});
    }
    return result;
  }

  /// Likewise.
  std::vector<Head> heads() const {
    std::vector<Head> result;
    for (const tile::Point& at : tile.positions()) result.push_back(head.head_in(along(query_axis, at)));
    return result;
  }

  /// Replaces the scores that aren't `kept`.
  void keep(const std::vector<Value>& kept, float otherwise) const {
    tile.combine(kept, [&](const Value& score, const Value& keeps) { return select(keeps, score, otherwise); });
  }
};

}  // namespace attnjit::attention
