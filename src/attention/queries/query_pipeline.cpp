#include "attention/queries/query_pipeline.hpp"

#include "support/arithmetic.hpp"
#include "tile/copy/shared_conversion.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

constexpr int loader_warps = 3;

std::vector<std::string> resident_in(Pass pass) {
  if (pass == Pass::forward) return {"q"};
  return {"q", "do"};
}

int value_columns(const Variant& variant, const Tiling& tiling, Pass pass) {
  return pass == Pass::forward ? tiling.block_d : variant.value_width;
}

int transposing_warps(const Variant& variant) { return is_fp8(variant.dtype) ? ir::warps_per_warpgroup : 0; }

// A wide V is loaded through a single stage, to leave room for more keys.
int loaded_stages(const Variant& variant, const Tiling& tiling) {
  if (!is_fp8(variant.dtype)) return 0;
  return tiling.block_n * tiling.block_d > 16 * kibibyte ? 1 : 2;
}

tile::Offset value_extent(const KernelContext& context, Pass pass) {
  const tile::Offset extent{context.tiling.block_n, value_columns(context.variant, context.tiling, pass)};
  return is_fp8(context.variant.dtype) ? extent.transposed() : extent;
}

}  // namespace

QueryPipeline::QueryPipeline(const KernelContext& context, Pass pass, int resident_stages)
    : tiles(context, context.variant.value_width, Grid::persistent),
      resident_names(resident_in(pass)),
      resident_tiles(context.builder, resident_names.size() == 1 ? "Q" : "Q and dO",
                     {context.tiling.block_m, context.variant.key_width}, context.variant.dtype,
                     resident_stages * static_cast<int>(resident_names.size())),
      keys(context.builder, "K", {context.tiling.block_n, context.variant.key_width}, context.variant.dtype,
           context.tiling.stages),
      values(context.builder, "V", value_extent(context, pass), keys.dtype(), context.tiling.stages),
      bias(context),
      resident_ring(context.builder, "Q", resident_stages, 1, context.tiling.warps),
      key_ring(context.builder, "K", context.tiling.stages, 1, context.tiling.warps),
      value_ring(context.builder, "V", context.tiling.stages, std::max(transposing_warps(context.variant), 1),
                 context.tiling.warps),
      work(context.builder, loader_warps + transposing_warps(context.variant) + context.tiling.warps,
           tiles.word_count(), tiles_ahead(context, Side::queries)),
      loaded_values_(context.builder, "loaded V", {context.tiling.block_n, context.tiling.block_d}, keys.dtype(),
                     loaded_stages(context.variant, context.tiling)),
      loaded_ring_(context.builder, "loaded V", loaded_values_.stages(), 1, transposing_warps(context.variant)) {}

int QueryPipeline::producer_warps(const Variant& variant) { return tile::producer_warps + transposing_warps(variant); }

int QueryPipeline::shared_bytes(const Variant& variant, const Tiling& tiling, Pass pass, int resident_stages) {
  const int resident_rows = (pass == Pass::forward ? 1 : 2) * resident_stages * tiling.block_m;
  const int stage =
      SharedTile::bytes({tiling.block_n, variant.key_width + value_columns(variant, tiling, pass)}, variant.dtype) +
      StagedBias::bytes(variant, tiling);
  return SharedTile::bytes({resident_rows, variant.key_width}, variant.dtype) + tiling.stages * stage +
         loaded_stages(variant, tiling) * SharedTile::bytes({tiling.block_n, tiling.block_d}, variant.dtype) +
         (is_fp8(variant.dtype) ? 2 : 1) * ir::swizzle_alignment;
}

SharedTile QueryPipeline::resident(int index, const Value& stage) const {
  return resident_tiles.stage(stage * static_cast<int>(resident_names.size()) + index);
}

SharedTile QueryPipeline::value_operand(const Value& stage) const {
  return loaded_values_.stages() > 0 ? values.stage(stage).transposed() : values.stage(stage);
}

void QueryPipeline::run(const std::function<void(const tile::Team&)>& consumer) const {
  const bool transposes = loaded_values_.stages() > 0;
  const auto load_values = [&] {
    load_key_blocks("v", transposes ? loaded_ring_ : value_ring, transposes ? loaded_values_ : values);
  };
  std::function<void(const tile::Team&)> helper;
  if (transposes) helper = [&](const tile::Team& team) { transpose_values(team); };
  tiles.context.builder.sync_block();
  tile::specialise(
      tiles.context.builder,
      {[&] { pick_tiles(); }, [&] { load_resident(); }, [&] { load_key_blocks("k", key_ring, keys); }, load_values},
      consumer, helper);
}

void QueryPipeline::transpose_values(const tile::Team& team) const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: transpose V");
  const tile::RingReader reader(loaded_ring_);
  const tile::RingWriter writer(value_ring);
  tile::WorkQueue::Reader(work).for_each([&](const tile::WorkQueue::Message& message) {
    builder.repeat(tiles.key_blocks(tiles.from_words(message)).count, [&](const Value&) {
      writer.write([&](const Value& stage) {
        transpose(team, values.stage(stage), loaded_values_.stage(reader.wait()));
        builder.proxy_fence();
        reader.release();
      });
    });
  });
}

void QueryPipeline::pick_tiles() const {
  tiles.context.builder.comment("Producer: pick the tiles");
  const tile::WorkQueue::Writer queue(work);
  tiles.for_each_tile([&](const QueryTile& tile) { queue.push(tiles.to_words(tile)); });
  queue.close();
}

void QueryPipeline::load_resident() const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: load the tile's own rows");
  std::vector<MappedTensor> tensors;
  tensors.reserve(resident_names.size());
  for (const std::string& name : resident_names) tensors.emplace_back(tiles.context, name, load_box(resident_tiles));
  const int count = static_cast<int>(tensors.size());
  // The consumers read this one themselves.
  if (tiles.context.tiling.uses(switches::fused_prepare) && tiles.context.variant.is_aligned("o"))
    tensors.emplace_back(tiles.context, "o", load_box(resident_tiles));
  const tile::RingWriter writer(resident_ring);
  tile::WorkQueue::Reader(work).for_each([&](const tile::WorkQueue::Message& message) {
    const QueryTile tile = tiles.from_words(message);
    // Without overlap the consumers wait for this load, so it had better come from L2.
    builder.in_lanes(tiles.context.tiling.uses(switches::overlap_tiles) ? Value(false) : builder.elect(), [&] {
      for (const MappedTensor& tensor : tensors)
        prefetch(builder, resident_tiles.extent(), tensor[tile.head], tile.first_query);
    });
    writer.fill(count * resident_tiles.bytes(), [&](const Value& stage, const ir::SharedAddress& full) {
      for (int n = 0; n < count; ++n)
        start_load(builder, resident(n, stage), tensors[n][tile.head], tile.first_query, full);
    });
  });
}

void QueryPipeline::load_key_blocks(const std::string& name, const tile::Ring& ring, const SharedTile& stages) const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: load " + name);
  const bool paged = tiles.context.variant.has("page_table");
  const MappedTensor tensor(tiles.context, name, load_box(paged ? stages.rows(0, page_granule) : stages));
  const tile::RingWriter writer(ring);
  tile::WorkQueue::Reader(work).for_each([&](const tile::WorkQueue::Message& message) {
    const QueryTile tile = tiles.from_words(message);
    const Blocks blocks = tiles.key_blocks(tile);
    const bool is_keys = &stages == &keys;
    const bool is_slice = !is_keys && stages.extent().column < tiles.context.variant.value_width;
    const Value first_column = is_slice ? tile.first_column : 0;
    const int bytes = stages.bytes() + (is_keys ? bias.bytes() : 0);
    const tile::MappedMatrix whole = tensor[tile.kv_head()].from_column(first_column);
    builder.repeat(blocks.count, [&](const Value& step) {
      const Value first_key = blocks.at(step).first_row;
      const auto load_bias = [&](const Value& stage, const ir::SharedAddress& full) {
        if (is_keys) bias.start_load(stage, tile.head, {tile.first_query, first_key}, full);
      };
      if (!paged) {
        return writer.fill(bytes, [&](const Value& stage, const ir::SharedAddress& full) {
          start_load(builder, stages.stage(stage), whole, first_key, full);
          load_bias(stage, full);
        });
      }
      // Each lane looks up a few rows' page, while the stage is still in use.
      const Value down = builder.lane() * page_granule;
      const tile::MappedMatrix granule =
          tensor.granule(tiles.context, tile.kv_head(), first_key + down).from_column(first_column);
      writer.fill_together(bytes, [&](const Value& stage, const ir::SharedAddress& full) {
        builder.in_lanes(down < stages.extent().row,
                         [&] { start_load(builder, stages.stage(stage).rows(down, page_granule), granule, 0, full); });
        builder.in_lanes(down == 0, [&] { load_bias(stage, full); });
      });
    });
  });
}

}  // namespace attnjit::attention
