// What becomes of a tile's sums once it has seen its keys: they are normalised, and go to o or to the partial results.
#pragma once

#include "attention/queries/query_tiles.hpp"
#include "attention/scores/softmax.hpp"

namespace attnjit::attention {

/// In the tiles that these methods take, each query is a row.
class TileResults {
 public:
  explicit TileResults(const QueryTiles& tiles) : tiles_(tiles), context_(tiles.context), lse_(tiles.context) {}

  /// Divides `output` by the rows' sums and multiplies it by `factor`, taking in the sinks and any earlier segments.
  /// Returns the log-sum of each of the lane's lines, whose normalisers come from `normaliser_of`.
  std::vector<LogSum> normalise(const QueryTile& tile, const tile::RegisterTile& output, const Value& factor,
                                const std::function<Normaliser(std::size_t line)>& normaliser_of) const;

  /// Stores a tile's output, which is already in its final type.
  using Store = std::function<void(const QueryTile&, const tile::RegisterTile&)>;
  /// Writes a normalised output and its log-sums. One that goes to o is written with `faster`, unless `direct` is true.
  void store(const QueryTile& tile, const tile::RegisterTile& output, const std::vector<LogSum>& lses,
             const Store& faster = {}, const Value& direct = true) const;

  /// Returns the memory that the tile's output will go to, as a matrix of o's type that the tile can use until then.
  tile::GlobalMatrix scratch(const QueryTile& tile) const;

 private:
  /// One row of a tile.
  struct Row {
    Head head;
    Value query;
    Value exists;
  };

  static Row row_of(const QueryTile& tile, const tile::Line& line);
  tile::GlobalMatrix final_rows(const QueryTile& tile) const;
  void fold(const QueryTile& tile, const PartialResults& partials, const tile::RegisterTile& output,
            std::vector<LogSum>& lses) const;

  const QueryTiles& tiles_;
  const KernelContext& context_;
  LseTensors lse_;
};

}  // namespace attnjit::attention
