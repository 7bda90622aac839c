#include "attention/query_pipeline.hpp"

#include "tile/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

constexpr int loader_warps = 3;

}  // namespace

QueryPipeline::QueryPipeline(const KernelContext& context, std::vector<std::string> resident, int resident_stages)
    : tiles(context, Blocks::persistent),
      resident_names(std::move(resident)),
      resident_tiles(context.builder, resident_names.size() == 1 ? "Q" : "Q and dO",
                     {context.tiling.block_m, context.variant.head_dim}, context.variant.dtype,
                     resident_stages * static_cast<int>(resident_names.size())),
      keys(context.builder, "K", {context.tiling.block_n, context.variant.head_dim}, context.variant.dtype,
           context.tiling.stages),
      values(context.builder, "V", keys.extent(), keys.dtype(), context.tiling.stages),
      resident_ring(context.builder, "Q", resident_stages, 1, context.tiling.warps),
      key_ring(context.builder, "K", context.tiling.stages, 1, context.tiling.warps),
      value_ring(context.builder, "V", context.tiling.stages, 1, context.tiling.warps),
      work(context.builder, loader_warps + context.tiling.warps) {}

int QueryPipeline::shared_bytes(const Variant& variant, const Tiling& tiling, int resident_tiles) {
  const int rows = resident_tiles * tiling.block_m + 2 * tiling.stages * tiling.block_n;
  return SharedTile::bytes({rows, variant.head_dim}) + ir::swizzle_alignment;
}

SharedTile QueryPipeline::resident(int index, const Value& stage) const {
  return resident_tiles.stage(stage * static_cast<int>(resident_names.size()) + index);
}

void QueryPipeline::run(const std::function<void(const tile::Team&)>& consumer) const {
  tiles.context.builder.sync_block();
  tile::specialise(tiles.context.builder,
                   {[&] { pick_tiles(); }, [&] { load_resident(); }, [&] { load_key_blocks("k", key_ring, keys); },
                    [&] { load_key_blocks("v", value_ring, values); }},
                   consumer);
}

void QueryPipeline::pick_tiles() const {
  tiles.context.builder.comment("Producer: pick the tiles");
  const WorkQueue::Writer queue(work);
  tiles.for_each_tile([&](const QueryTile& tile) {
    queue.push({tile.head.batch, tile.head.index, tile.kv_head_index, tile.first_query});
  });
  queue.close();
}

void QueryPipeline::load_resident() const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: load the tile's own rows");
  std::vector<MappedTensor> tensors;
  tensors.reserve(resident_names.size());
  for (const std::string& name : resident_names) tensors.emplace_back(tiles.context, name, load_box(resident_tiles));
  const int count = static_cast<int>(tensors.size());
  const tile::RingWriter writer(resident_ring);
  WorkQueue::Reader(work).for_each([&](const WorkQueue::Message& message) {
    const QueryTile tile = to_tile(message);
    // Without overlap the consumers wait for this load, so it had better come from L2.
    builder.in_lanes(tiles.context.tiling.uses(switches::overlap_tiles) ? Value(false) : builder.elect(), [&] {
      for (const MappedTensor& tensor : tensors)
        prefetch(builder, resident_tiles.extent(), tensor[tile.head], tile.first_query);
    });
    writer.fill(count * SharedTile::bytes(resident_tiles.extent()),
                [&](const Value& stage, const ir::SharedAddress& full) {
                  for (int n = 0; n < count; ++n)
                    start_load(builder, resident(n, stage), tensors[n][tile.head], tile.first_query, full);
                });
  });
}

void QueryPipeline::load_key_blocks(const std::string& name, const tile::Ring& ring, const SharedTile& stages) const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: load " + name);
  const MappedTensor tensor(tiles.context, name, load_box(stages));
  const tile::RingWriter writer(ring);
  WorkQueue::Reader(work).for_each([&](const WorkQueue::Message& message) {
    const QueryTile tile = to_tile(message);
    const KeyBlocks blocks = tiles.key_blocks(tile);
    builder.repeat(blocks.count, [&](const Value& step) {
      writer.fill(SharedTile::bytes(stages.extent()), [&](const Value& stage, const ir::SharedAddress& full) {
        start_load(builder, stages.stage(stage), tensor[tile.kv_head()], blocks.first_key(step), full);
      });
    });
  });
}

}  // namespace attnjit::attention
