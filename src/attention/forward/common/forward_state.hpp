// What forward does with a tile of queries, apart from how a schedule feeds and overlaps the two matmuls.
#pragma once

#include "attention/forward/common/tile_results.hpp"
#include "attention/scores/token_descales.hpp"
#include "tile/matmul/long_sum.hpp"
#include "tile/matmul/matmul.hpp"

namespace attnjit::attention {

/// The scores, the output and the softmax of a tile, held in the registers of the warps that compute.
class ForwardState {
 public:
  /// In a long row, the bulk of the sums is moved out of the accumulators now and then (see `tile::LongSum`). It goes
  /// to `spare` if that is given, and otherwise to the tile's own rows of the result.
  ForwardState(const QueryTiles& tiles, const tile::Team& team, std::optional<tile::SharedTile> spare = {});
  /// The share of a tile that a team holds, if that isn't all of it.
  struct Part {
    /// Its rows, and its columns of the output.
    tile::Offset extent;
    /// If this is positive, the team has so few spare registers that the bulk must move this many columns at a time.
    int bulk_columns = 0;
    /// If the output lives outside the registers, this brings it there for the time of a body that changes it.
    std::function<void(const tile::RegisterTile& output, const ir::Body&)> borrow_output{};
  };
  ForwardState(const QueryTiles& tiles, const tile::Team& team, const Part& part,
               std::optional<tile::SharedTile> spare);

  /// Returns `scores` as the block of the score matrix where this tile meets these keys.
  ScoreBlock block(const QueryTile& tile, const Block& keys) const;
  /// Sets up a tile's descale factors. Call it before the tile's first scores are prepared.
  void begin(const QueryTile& tile) const;
  // These two start the matmuls S = Q·Kᵀ and O += P·V.
  void start_scores(const tile::LeftOperand& queries, const tile::SharedTile& keys) const;
  void start_product(const tile::RegisterTile& weights, const tile::SharedTile& values) const;
  /// Applies the score function and the mask to q·k, and has the softmax measure the scores.
  void prepare_scores(const ScoreBlock& block) const;
  /// Applies only the score function, for a caller that masks and measures the scores itself.
  void apply_function(const ScoreBlock& block) const;
  const Visibility& visibility() const { return tiles_.features.visibility; }
  /// Turns prepared scores into the weights for P·V, after dropout, in `into`. They are not yet added to the softmax's
  /// sums.
  OnlineSoftmax::Weights weigh(const ScoreBlock& block, const tile::RegisterTile& into,
                               const OnlineSoftmax::Pause& pause = {}) const;
  /// Turns prepared scores into weights in place, and adds them to the softmax's sums.
  void weigh(const ScoreBlock& block, const OnlineSoftmax::Pause& pause = {}) const {
    softmax.add(weigh(block, scores, pause));
  }

  /// Returns the weights that `weigh` left in `scores`, in the type that the matmul takes.
  tile::RegisterTile rounded_weights() const;

  // These two write the output's registers, so no matmul may be running during them.
  void clear_output() const;
  void correct_output(const Correction& correction) const;

  /// Work that a step rarely needs at its end. It is emitted outside the innermost loop, which so stays short.
  struct Detour {
    Variable needed;
    ir::Body body;
  };
  /// The body of the loop over the keys. It gets the step's number, from 0, and a fresh `Correction` for the softmax to
  /// fill in. It must leave no matmul running.
  using Step = std::function<std::optional<Detour>(const Value&, const Correction&)>;
  /// Emits the loop over a tile's blocks of keys. The loop pauses now and then to move the bulk of the sums out, which
  /// keeps a long row accurate.
  void repeat(const QueryTile& tile, const Value& steps, const Step& body) const;

  using Store = TileResults::Store;
  /// Normalises the output, and writes it and lse. If `store` is given, the output is written with that where possible.
  void finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals, const Store& store = {}) const;

  /// Estimates the registers that a thread needs. A kernel that `holds_weights` keeps one block's weights while it
  /// computes the next one's scores.
  static int registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target, bool holds_weights);

  /// Returns whether `repeat` divides the bulk by the softmax's sums. Of the output types, only f16 has too small a
  /// range for a bulk that isn't normalised.
  static bool scales_bulk(const Variant& variant) { return variant.out_dtype == DType::f16; }

  static constexpr tile::Axis query_axis = tile::Axis::row;

  tile::RegisterTile scores;
  tile::RegisterTile output;
  OnlineSoftmax softmax;

 private:
  /// Returns the product of the tile's factors from these descale tensors, leaving out any that the variant lacks.
  Value descale(const QueryTile& tile, std::initializer_list<TensorId> tensors) const;
  /// Returns what each row of the output is divided by while its bulk is stored, to keep it within the output type's
  /// range.
  std::vector<Value> magnitudes() const;
  tile::LongSum::Place place_of_bulk(const QueryTile& tile) const;
  void with_output(const ir::Body& body) const { borrow_output_ ? borrow_output_(output, body) : body(); }

  const QueryTiles& tiles_;
  TileResults results_;
  TokenDescales token_descales_;
  std::optional<tile::SharedTile> spare_;
  decltype(Part::borrow_output) borrow_output_;
  /// This is unset if sums of any length are accurate without help.
  std::optional<tile::LongSum> long_sum_;
  /// The descale factor that q·k must be multiplied by, apart from any that the softmax applies. It is unset if neither
  /// q nor k has a descale.
  std::optional<Variable> descale_;
};

}  // namespace attnjit::attention
