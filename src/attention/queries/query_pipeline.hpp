// The producers of a specialised kernel that works on tiles of queries, and the buffers that they fill.
#pragma once

#include <string>
#include <vector>

#include "attention/problem/kernel_family.hpp"
#include "attention/queries/loader.hpp"
#include "attention/queries/query_tiles.hpp"
#include "attention/scores/staged_bias.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::attention {

/// The producers have four roles: to pick the tiles, to load the resident tensors (those that stay for a whole tile),
/// to load K and any bias, and to load V. Each takes one warp, except that rows may be gathered by several. If any
/// tensor has to be widened or transposed, four more warps help with that.
class QueryPipeline {
 public:
  struct Options {
    Grid grid = Grid::persistent;
    /// The number of buffers for each tensor that stays for a tile: q, and in backward also do.
    int resident_stages = 1;
    /// If true, the resident tensors are prefetched into L2, which pays if the consumers have to wait for their load.
    bool prefetches = true;
    /// If true, o is prefetched with the resident tensors, for consumers that read it from global memory themselves.
    bool prefetches_output = false;
    /// If true, keys and values that only one tile reads are marked to leave L2 first.
    bool evicts = false;
    /// If true, the loaders wait for earlier kernels once they have their first tile, and the kernel need not wait
    /// before that. No other warp may then read global memory until a load has reached it.
    bool loaders_await = false;
    /// The consumers load this many of the first columns of the resident tensors themselves.
    int held_columns = 0;
  };

  /// The declaration of the pipeline's shared memory. Its budget is rounded up to where another tile could start.
  struct Buffers {
    Buffers(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling, const Options& options);

    Options options;
    tile::SharedTile::Buffer resident, keys, values;
    StagedBias::Buffer bias;
    tile::Ring::Barriers resident_ring, key_ring, value_ring;
    tile::WorkQueue::Buffer work;
    tile::Ring::Barriers hunger;
    std::optional<Loader::Landing> landed_queries, landed_keys, landed_values;
  };

  QueryPipeline(const KernelContext& context, const Buffers& buffers);

  /// Returns why the producers can't load a problem's tensors or wgmma can't multiply them, or nothing if both can.
  static Objection obstacle(const Problem& problem, const ir::TargetInfo& target);
  static Objection obstacle_to_tensor_memory(const Problem& problem, const ir::TargetInfo& target);
  /// The reason given for choosing such a pipeline. In that message, it follows the target's name.
  static constexpr std::string_view advantage = "has TMA and wgmma, and the strides suit them";
  /// Returns whether the thread blocks of a cluster can share the loads of K and V.
  static bool suits_clusters(const Variant& variant, const Tiling& tiling);
  static int producer_warps(const Variant& variant, const Tiling& tiling);
  /// Returns the registers that each thread of those warps keeps.
  static int producer_registers(const Variant& variant, const Tiling& tiling);

  /// Returns whether a warpgroup sits out a tile in which it has no rows. Those rows of Q may then be left unloaded.
  static bool rests_warpgroups(const Tiling& tiling) {
    return (tiling.block_h != 1 || tiling.is_planned()) && tiling.warps > ir::warps_per_warpgroup &&
           tiling.block_m == tile::square * tiling.warps;
  }

  /// Emits the whole kernel: the producers, and `consumer` for the warps that compute. With tensor memory, one more
  /// producer runs `multiplier`, and is the only reader of Q, K and V.
  void run(const std::function<void(const tile::Team&)>& consumer, const ir::Body& multiplier = {}) const;

  /// Returns a stage of one resident tensor. Index 0 is q, and index 1 is do.
  tile::SharedTile resident(int index, const Value& stage) const;

  /// Returns a stage of V as the right operand of P·V.
  tile::SharedTile value_operand(const Value& stage) const;

  QueryTiles tiles;
  std::vector<TensorId> resident_tensors;
  tile::SharedTile resident_tiles, keys, values;
  StagedBias bias;
  tile::Ring resident_ring, key_ring, value_ring;
  tile::WorkQueue work;

 private:
  static Objection obstacle_to_loading(const Variant& variant);

  void load_resident() const;
  void load_queries(const Value& index) const;
  void load_key_blocks(const Loader& loader, const Value& index) const;
  void convert(const tile::Team& helpers) const;
  /// Emits a producer's loop over the tiles. If it has to wait for earlier kernels, it first calls `meanwhile` with its
  /// first tile.
  using Visit = std::function<void(const QueryTile&)>;
  void for_each_tile(const Visit& body, const Visit& meanwhile = {}) const;
  void prefetch_first_blocks(const Loader& loader, const QueryTile& tile) const;

  Options options_;
  /// With planned work, the warp that loads K signals through this ring that its tile is nearly done. Only then is the
  /// next one drawn, since an item that is drawn early is one that an idle thread block can't take.
  tile::Ring hunger_;
  Loader query_loader_, key_loader_, value_loader_;
};

}  // namespace attnjit::attention
