// The producers of a specialised kernel that works on tiles of queries, and the buffers that they fill.
#pragma once

#include <string>
#include <vector>

#include "attention/addressing/tensors.hpp"
#include "attention/problem/kernel_family.hpp"
#include "attention/queries/query_tiles.hpp"
#include "attention/scores/staged_bias.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::attention {

/// One warp picks the tiles, one loads the tensors that stay for a tile, one K (and the bias) and one V.
/// wgmma can't transpose fp8, so there four more warps transpose V.
class QueryPipeline {
 public:
  struct Options {
    Grid grid = Grid::persistent;
    /// The number of buffers for each tensor that stays for a tile: q, and in backward also do.
    int resident_stages = 1;
    /// Whether those tensors are prefetched into L2, which pays if the consumers wait for their load.
    bool prefetches = true;
    /// Whether o is prefetched with them, for consumers that read it themselves.
    bool prefetches_output = false;
  };

  /// The declaration of the pipeline's shared memory. Its budget is rounded up to where another tile could start.
  struct Buffers {
    Buffers(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling, const Options& options);

    Options options;
    tile::SharedTile::Buffer resident, keys, values;
    StagedBias::Buffer bias;
    tile::Ring::Barriers resident_ring, key_ring, value_ring;
    tile::WorkQueue::Buffer work;
    tile::SharedTile::Buffer loaded_values;
    tile::Ring::Barriers loaded_ring;
  };

  QueryPipeline(const KernelContext& context, const Buffers& buffers);

  /// Says why a problem's tensors can't be loaded by such a pipeline, or its products done by wgmma.
  static Objection obstacle(const Problem& problem, const ir::TargetInfo& target);
  /// Completes a sentence that starts with the name of a target which has no such obstacle.
  static constexpr std::string_view advantage = "has TMA and wgmma, and the strides suit them";
  static int producer_warps(const Variant& variant);

  /// Emits the whole kernel.
  void run(const std::function<void(const tile::Team&)>& consumer) const;

  /// Of the resident tensor at `index`.
  tile::SharedTile resident(int index, const Value& stage) const;

  /// The right operand of P·V.
  tile::SharedTile value_operand(const Value& stage) const;

  QueryTiles tiles;
  std::vector<TensorId> resident_tensors;
  tile::SharedTile resident_tiles, keys, values;
  StagedBias bias;
  tile::Ring resident_ring, key_ring, value_ring;
  tile::WorkQueue work;

 private:
  void pick_tiles() const;
  void load_resident() const;
  void load_key_blocks(TensorId id, const tile::Ring& ring, const tile::SharedTile& stages) const;
  void transpose_values(const tile::Team& team) const;

  Options options_;
  /// V on its way to being transposed. Otherwise these have no stages.
  tile::SharedTile loaded_values_;
  tile::Ring loaded_ring_;
};

}  // namespace attnjit::attention
