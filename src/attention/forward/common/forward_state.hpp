// What forward does with a tile of queries, apart from how a schedule feeds and overlaps the two matmuls.
#pragma once

#include "attention/addressing/tensors.hpp"
#include "attention/queries/query_tiles.hpp"
#include "attention/scores/softmax.hpp"
#include "tile/matmul/long_sum.hpp"

namespace attnjit::attention {

/// The registers of the warps that compute.
class ForwardState {
 public:
  /// The bulk of long sums waits in `spare` if that is given, and otherwise in the tile's own rows of the result.
  ForwardState(const QueryTiles& tiles, const tile::Team& team, std::optional<tile::SharedTile> spare = {});

  /// `scores`, as the block at this place.
  ScoreBlock block(const QueryTile& tile, const Block& keys) const {
    return {scores, tile.head, {tile.first_query, keys.first_row}, query_axis, std::nullopt, keys.partial};
  }
  /// Call it before a tile's first scores.
  void begin(const QueryTile& tile) const;
  /// Turns q·k into masked scores, and if `measured` has the softmax measure them.
  void prepare_scores(const ScoreBlock& block, bool measured = true) const;
  /// Turns those into the weights for P·V, in `into`. The softmax doesn't count them yet.
  OnlineSoftmax::Weights weigh(const ScoreBlock& block, const tile::RegisterTile& into) const;
  /// The same in place, and for good.
  void weigh(const ScoreBlock& block) const { softmax.add(weigh(block, scores)); }

  // No product may be running during these two.
  void clear_output() const;
  void correct_output(const Correction& correction) const;

  /// Takes the number of a step, from 0, and a correction that is not needed yet. It leaves no product running.
  using Step = std::function<void(const Value&, const Correction&)>;
  /// Emits the loop over a tile's blocks of keys, with the pauses that keep a long row's sums accurate.
  void repeat(const QueryTile& tile, const Value& steps, const Step& body) const;

  /// Takes a tile's output, in its final type.
  using Store = std::function<void(const QueryTile&, const tile::RegisterTile&)>;
  /// Writes lse and the normalised output, the second with `store` if that is given.
  void finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals, const Store& store = {}) const;

  /// Estimates the registers that a thread needs. A kernel that `holds_weights` keeps one block's weights while it
  /// computes the next one's scores.
  static int registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target, bool holds_weights);

  static constexpr tile::Axis query_axis = tile::Axis::row;

  tile::RegisterTile scores;
  tile::RegisterTile output;
  OnlineSoftmax softmax;

 private:
  /// The product of those of these tensors that the variant has.
  Value descale(const QueryTile& tile, std::initializer_list<TensorId> tensors) const;
  /// Returns each line's log-sum.
  std::vector<LogSum> normalise(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals) const;
  /// What each row of the output is divided by while its bulk is stored.
  std::vector<Value> magnitudes() const;
  tile::LongSum::Place place_of_bulk(const QueryTile& tile) const;

  const QueryTiles& tiles_;
  LseTensors lse_;
  std::optional<tile::SharedTile> spare_;
  /// Unset where sums of any length are accurate as they are.
  std::optional<tile::LongSum> long_sum_;
  /// What q·k must still be multiplied by, if it is descaled.
  std::optional<Variable> descale_;
};

}  // namespace attnjit::attention
