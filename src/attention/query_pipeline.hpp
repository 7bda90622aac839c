// The producers of a specialised kernel that works on tiles of queries, and the buffers that they fill.
#pragma once

#include <string>
#include <vector>

#include "attention/query_tiles.hpp"
#include "attention/work_queue.hpp"

namespace attnjit::attention {

/// One warp picks the tiles, one loads the tensors that stay for a tile, one K and one V.
class QueryPipeline {
 public:
  /// `resident` names the tensors that are shaped as q. Each has `resident_stages` buffers.
  QueryPipeline(const KernelContext& context, std::vector<std::string> resident, int resident_stages);

  /// What it takes of shared memory, with room to align one more tile after it.
  static int shared_bytes(const Variant& variant, const Tiling& tiling, int resident_tiles);

  /// Emits the whole kernel.
  void run(const std::function<void(const tile::Team&)>& consumer) const;

  /// Of the resident tensor at `index`.
  tile::SharedTile resident(int index, const Value& stage) const;

  static QueryTile to_tile(const WorkQueue::Message& words) { return {{words[0], words[1]}, words[2], words[3]}; }

  QueryTiles tiles;
  std::vector<std::string> resident_names;
  tile::SharedTile resident_tiles, keys, values;
  tile::Ring resident_ring, key_ring, value_ring;
  WorkQueue work;

 private:
  void pick_tiles() const;
  void load_resident() const;
  void load_key_blocks(const std::string& name, const tile::Ring& ring, const tile::SharedTile& stages) const;
};

}  // namespace attnjit::attention
