// The float32 sums of dK and dV, in a call whose tiles are the heads of single queries.
//
// No thread block can own a key there, since any query may name it. So each tile of queries adds its share to the sums
// with atomics. A deterministic pass has several copies of the sums, and gives each row of a copy to a single thread
// block, whose additions then come in a fixed order.
#pragma once

#include "attention/backward/common/backward_pass.hpp"
#include "attention/queries/query_tiles.hpp"
#include "tile/copy/register_image.hpp"

namespace attnjit::attention {

class KeySums {
 public:
  /// Reserves the workspace.
  explicit KeySums(const BackwardPass& pass);

  /// Sets a kernel's grid, and calls `body` with each tile of the thread block. A walker is one of the thread blocks
  /// that share the queries of a sequence, a KV head and a slice of the columns.
  void for_each_tile(const KernelContext& context,
                     const std::function<void(const QueryTile&, const Value& walker)>& body) const;

  using Rows = std::vector<tile::RowPlace>;
  /// Finds the sums for a lane's rows of a tile, which has a row for each place of the head's list from `first_place`
  /// on.
  Rows rows(const KernelContext& context, const Value& walker, const Head& kv_head, const Value& first_place,
            const tile::RegisterTile& like) const;
  /// Adds a piece of dK if `which` is 0, and of dV if it is 1. Joined gradients count as dK.
  void add(const Rows& rows, const Value& which, const Value& first_column, const tile::RegisterTile& piece) const {
    add_rows_atomically(from_column(rows, which, first_column), piece);
  }

  /// Adds the kernel that clears the sums.
  void build_clear() const;
  /// Adds the kernel that adds up the copies, and rounds them into dk and dv.
  void build_convert() const;

 private:
  Rows from_column(Rows rows, const Value& which, const Value& column) const;

  const BackwardPass& pass_;
  // These are values of the recipe.
  Value walkers_;
  Value copies_;
  Value copy_bytes_;
  Value start_;
};

}  // namespace attnjit::attention
