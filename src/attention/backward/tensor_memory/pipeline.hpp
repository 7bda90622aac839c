// The memory of the tensor-memory backward kernel, and the producers that fill it.
#pragma once

#include "attention/backward/common/key_tiles.hpp"
#include "tile/matmul/tensor_memory.hpp"
#include "tile/pipeline/roles.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::attention {

/// Where the products lie in tensor memory. Each is the first of its columns.
struct GradientColumns {
  GradientColumns(const Variant& variant, const Tiling& tiling);

  /// Returns whether dQ takes turns with dPᵀ in the same columns.
  bool shares_dq() const { return dq == gradients; }

  int scores = 0;
  int gradients, dv, dk, dq;
  /// dQ is computed this many columns at a time.
  int dq_piece;
  int total;
};

class KeyPipeline {
 public:
  struct Buffers {
    Buffers(const Variant& variant, const Tiling& tiling);

    tile::SharedLayout layout;
    tile::SharedTile::Buffer keys, values, queries, dout, score_gradients;
    tile::SharedSlot statistics;
    tile::Ring::Barriers owned_ring, query_ring, dout_ring, statistics_ring, score_relays, dq_relay;
    tile::WorkQueue::Buffer work;
    tile::SharedSlot address;
  };

  KeyPipeline(const KernelContext& context, const BackwardPass& pass, const Buffers& buffers);

  /// Returns the roles that pick the tiles and load the tensors.
  std::vector<tile::Role> producers() const;
  /// Emits a warp's loop over the tiles.
  void for_each_tile(const std::function<void(const KeyTile&, const QueryWalk&)>& body) const;

  ir::SharedAddress statistics(const Value& stage) const;
  /// Returns the number of warps that move dQ, each of which has 32 queries.
  static int dq_warps(const Tiling& tiling) { return tiling.block_m / rows_per_warp(tile::MatrixUnit::tensor_memory); }

  KeyTiles tiles;
  /// dO has a single stage, since its two products follow each other. dSᵀ always has 128 columns, as dQ has 128 rows.
  tile::SharedTile keys, values, queries, dout, score_gradients;
  ir::SharedAddress first_statistics;
  /// The multiplier reads the first three of these, and the warps that compute read the last.
  tile::Ring owned_ring, query_ring, dout_ring, statistics_ring;
  /// The first of these carries Sᵀ and Pᵀ. The second carries dPᵀ and dSᵀ, and at the end of a tile dK and dV.
  tile::Relay score_relays;
  tile::Relay dq_relay;
  tile::WorkQueue work;

 private:
  void load_keys() const;
  void load_queries() const;
};

}  // namespace attnjit::attention
