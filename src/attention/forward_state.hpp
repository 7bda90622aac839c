// What forward does with a tile of queries, apart from how a schedule feeds and overlaps the two matmuls.
#pragma once

#include "attention/query_tiles.hpp"
#include "attention/softmax.hpp"
#include "attention/tensors.hpp"

namespace attnjit::attention {

/// The registers of the warps that compute.
class ForwardState {
 public:
  ForwardState(const QueryTiles& tiles, const tile::Team& team);

  /// `scores`, as the block at this place.
  ScoreBlock block(const QueryTile& tile, const Block& keys) const {
    return {scores, tile.head, {tile.first_query, keys.first_row}, query_axis, std::nullopt, keys.partial};
  }
  /// Call it before a tile's first scores.
  void begin(const QueryTile& tile) const;
  /// Turns q·k into masked scores, and if `measured` has the softmax measure them.
  void prepare_scores(const ScoreBlock& block, bool measured = true) const;
  /// Turns those into the weights for P·V, once the softmax has seen them.
  void weigh(const ScoreBlock& block) const;

  /// Takes a tile's output, in its final type.
  using Store = std::function<void(const QueryTile&, const tile::RegisterTile&)>;
  /// Writes lse and the normalised output, the second with `store` if that is given.
  void finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals, const Store& store = {}) const;

  /// An estimate of the registers that a thread needs.
  static int registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

  static constexpr tile::Axis query_axis = tile::Axis::row;

  tile::RegisterTile scores;
  tile::RegisterTile output;
  OnlineSoftmax softmax;

 private:
  /// The product of those of these tensors that the variant has.
  Value descale(const QueryTile& tile, std::initializer_list<const char*> tensors) const;
  /// Returns each line's lse.
  std::vector<Value> normalise(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals) const;

  const QueryTiles& tiles_;
  RowTensor lse_;
  /// What q·k must still be multiplied by, if it is descaled.
  std::optional<Variable> descale_;
};

}  // namespace attnjit::attention
