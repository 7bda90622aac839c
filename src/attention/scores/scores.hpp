// A block of the score matrix, seen in queries and keys whichever way round its tile is.
#pragma once

#include <map>
#include <optional>

#include "attention/addressing/sequences.hpp"
#include "attention/scores/stored_visibility.hpp"
#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::attention {

/// Indices into the queries and into the keys of one head.
struct Position {
  Value query;
  Value key;
};

/// A run of consecutive queries or keys. A block at the edge may reach outside the sequence, at either end.
struct Span {
  Value first;
  Value count = 0;

  Value last() const { return first + (count - 1); }
};

struct ScoreBlock {
  tile::RegisterTile tile;
  Head head;
  /// The block's first query and first key. Both are multiples of 16, unless several heads share the tile. If the heads
  /// have a list of keys, the second is a place in that list.
  Position corner;
  /// Says whether each query is a row of the tile, as in S, or a column, as in Sᵀ.
  tile::Axis query_axis = tile::Axis::row;
  /// The block's part of the bias, with a row for each query, if the schedule has loaded it.
  std::optional<tile::SharedTile> bias{};
  /// Says whether the block needs masking, if a list of blocks has already settled that.
  std::optional<Value> partial{};
  /// The mask's results for the block, if an earlier kernel may have stored them.
  std::optional<StoredVisibility> stored{};

  /// Returns the same block of another matrix, such as that of the scores' gradients.
  ScoreBlock with_tile(const tile::RegisterTile& other) const {
    ScoreBlock block = *this;
    block.tile = other;
    return block;
  }

  Span queries() const { return {corner.query, head.query_in(along(query_axis, tile.layout().extent) - 1) + 1}; }
  Span keys() const { return {corner.key, along(other(query_axis), tile.layout().extent)}; }

  /// Returns the query and the key of each register of the tile.
  std::vector<Position> positions() const {
    std::vector<Position> result;
    std::map<ir::Operand, Value> keys;
    for (const tile::Point& at : tile.positions()) {
      const Value query = corner.query + head.query_in(along(query_axis, at));
      const Value place = corner.key + along(other(query_axis), at);
      const auto [key, is_new] = keys.try_emplace(place.operand());
      if (is_new) key->second = head.key_at(place);
      result.push_back({query, key->second});
    }
    return result;
  }

  /// Returns the head of each register of the tile. They differ only if several heads share it.
  std::vector<Head> heads() const {
    std::vector<Head> result;
    for (const tile::Point& at : tile.positions()) result.push_back(head.head_in(along(query_axis, at)));
    return result;
  }

  /// Replaces with `otherwise` the score in each register whose entry in `kept` is false.
  void keep(const std::vector<Value>& kept, float otherwise) const {
    tile.combine(kept, [&](const Value& score, const Value& keeps) { return select(keeps, score, otherwise); });
  }
};

}  // namespace attnjit::attention
