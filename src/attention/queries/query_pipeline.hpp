// The producers of a specialised kernel that works on tiles of queries, and the buffers that they fill.
#pragma once

#include <string>
#include <vector>

#include "attention/addressing/tensors.hpp"
#include "attention/queries/query_tiles.hpp"
#include "attention/scores/staged_bias.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::attention {

/// One warp picks the tiles, one loads the tensors that stay for a tile, one K (and the bias) and one V.
/// wgmma can't transpose fp8, so there four more warps transpose V.
class QueryPipeline {
 public:
  /// Forward keeps q and computes a slice of o, from that of V. Backward keeps q and do, and needs all of V. Each
  /// resident tensor has `resident_stages` buffers.
  QueryPipeline(const KernelContext& context, Pass pass, int resident_stages);

  /// What it takes of shared memory, with room to align one more tile after it.
  static int shared_bytes(const Variant& variant, const Tiling& tiling, Pass pass, int resident_stages);

  static int producer_warps(const Variant& variant);

  /// Emits the whole kernel.
  void run(const std::function<void(const tile::Team&)>& consumer) const;

  /// Of the resident tensor at `index`.
  tile::SharedTile resident(int index, const Value& stage) const;

  /// The right operand of P·V.
  tile::SharedTile value_operand(const Value& stage) const;

  QueryTiles tiles;
  std::vector<std::string> resident_names;
  tile::SharedTile resident_tiles, keys, values;
  StagedBias bias;
  tile::Ring resident_ring, key_ring, value_ring;
  tile::WorkQueue work;

 private:
  void pick_tiles() const;
  void load_resident() const;
  void load_key_blocks(const std::string& name, const tile::Ring& ring, const tile::SharedTile& stages) const;
  void transpose_values(const tile::Team& team) const;

  /// V on its way to being transposed. Otherwise these have no stages.
  tile::SharedTile loaded_values_;
  tile::Ring loaded_ring_;
};

}  // namespace attnjit::attention
