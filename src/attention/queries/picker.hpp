// The producer that picks a persistent thread block's tiles of queries, and hands them to the other warps.
#pragma once

#include <optional>

#include "attention/queries/query_tiles.hpp"
#include "tile/pipeline/ring.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::attention {

/// The loader of K writes to the `hunger` ring when this many blocks are still to be loaded, which hides the time that
/// drawing the next tile takes.
constexpr int blocks_before_drawing = 3;

/// Pushes each tile to `work`. If `hunger` has stages, the picker then waits for it before drawing the next tile. In a
/// cluster, only the first thread block picks.
inline void pick_tiles(const QueryTiles& tiles, const tile::WorkQueue& work, const tile::Ring& hunger) {
  ir::Builder& builder = tiles.context.builder;
  builder.when(builder.rank() == 0, [&] {
    builder.comment("Producer: pick the tiles");
    const tile::WorkQueue::Writer queue(work);
    std::optional<tile::RingReader> reader;
    if (hunger.stages > 0) reader.emplace(hunger);
    tiles.for_each_tile([&](const QueryTile& tile) {
      queue.push(tiles.to_words(tile));
      if (reader) reader->skip();
    });
    queue.close();
  });
}

}  // namespace attnjit::attention
