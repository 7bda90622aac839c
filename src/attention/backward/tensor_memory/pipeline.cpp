#include "attention/backward/tensor_memory/pipeline.hpp"

#include "attention/addressing/tensors.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// The two loaders and the multiplier follow the tiles, as do the warps that compute.
constexpr int following_producers = 3;

}  // namespace

// dQ gets columns of its own if there are enough, and else those of dPᵀ. If it is wider than either, it goes through
// the spare columns in pieces.
GradientColumns::GradientColumns(const Variant& variant, const Tiling& tiling)
    : gradients(tiling.block_m),
      dv(2 * tiling.block_m),
      dk(dv + round_up(variant.head_dim_v, tile::square)),
      dq_piece(round_up(variant.head_dim, tile::square)) {
  const int spare = dk + dq_piece;
  const bool fits = spare + dq_piece <= ir::tensor_columns && dq_piece <= ir::tensor_rows;
  dq = fits || dq_piece > tiling.block_m ? spare : gradients;
  if (!fits && !shares_dq()) dq_piece = 4 * tile::square;
  total = std::max(spare, dq + dq_piece);
}

KeyPipeline::Buffers::Buffers(const Variant& variant, const Tiling& tiling)
    : keys(layout, "K", {tiling.block_n, variant.key_width}, variant.dtype),
      values(layout, "V", {tiling.block_n, variant.value_width}, variant.dtype),
      queries(layout, "Q", {tiling.block_m, variant.key_width}, variant.dtype, tiling.stages),
      dout(layout, "dO", {tiling.block_m, variant.value_width}, variant.dtype),
      score_gradients(layout, "dS", {tiling.block_n, ir::tensor_rows}, variant.dtype),
      statistics(
          layout.add("statistics", tiling.stages * QueryBlocks::statistics_bytes(tiling.block_m), ir::chunk_bytes)),
      owned_ring(layout, "K and V barriers", 1),
      query_ring(layout, "Q barriers", tiling.stages),
      dout_ring(layout, "dO barriers", 1),
      statistics_ring(layout, "statistics barriers", tiling.stages),
      score_relays(layout, "S and dP barriers", 2),
      dq_relay(layout, "dQ barriers", 1),
      work(layout, KeyTiles::word_count(variant, Grid::persistent), tiles_ahead(variant, Side::keys, Grid::persistent)),
      address(tile::TensorMemory::declare(layout)) {}

KeyPipeline::KeyPipeline(const KernelContext& context, const BackwardPass& pass, const Buffers& buffers)
    : tiles(context, pass, Grid::persistent),
      keys(context.builder, buffers.keys),
      values(context.builder, buffers.values),
      queries(context.builder, buffers.queries),
      dout(context.builder, buffers.dout),
      score_gradients(context.builder, buffers.score_gradients),
      first_statistics(buffers.statistics.allocate(context.builder)),
      owned_ring(context.builder, buffers.owned_ring, 1, 1),
      query_ring(context.builder, buffers.query_ring, 1, 1),
      dout_ring(context.builder, buffers.dout_ring, 1, 1),
      statistics_ring(context.builder, buffers.statistics_ring, {1, true}, context.tiling.warps),
      score_relays(context.builder, buffers.score_relays, context.tiling.warps),
      dq_relay(context.builder, buffers.dq_relay, dq_warps(context.tiling)),
      work(context.builder, buffers.work, following_producers + context.tiling.warps + dq_warps(context.tiling)) {}

ir::SharedAddress KeyPipeline::statistics(const Value& stage) const {
  return first_statistics + stage * QueryBlocks::statistics_bytes(tiles.context.tiling.block_m);
}

void KeyPipeline::for_each_tile(const std::function<void(const KeyTile&, const QueryWalk&)>& body) const {
  tile::WorkQueue::Reader(work).for_each([&](const tile::WorkQueue::Message& message) {
    const KeyTile tile = tiles.from_words(message);
    body(tile, QueryWalk(tiles, tile));
  });
}

std::vector<tile::Role> KeyPipeline::producers() const {
  const auto pick_tiles = [this] {
    tiles.context.builder.comment("Producer: pick the tiles");
    const tile::WorkQueue::Writer queue(work);
    tiles.for_each_tile([&](const KeyTile& tile) { queue.push(tiles.to_words(tile)); });
    queue.close();
  };
  return {pick_tiles, [this] { load_keys(); }, [this] { load_queries(); }};
}

void KeyPipeline::load_keys() const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: load K and V");
  const MappedTensor k(tiles.context, TensorId::k, load_box(keys));
  const MappedTensor v(tiles.context, TensorId::v, load_box(values));
  const tile::RingWriter writer(owned_ring);
  for_each_tile([&](const KeyTile& tile, const QueryWalk& walk) {
    builder.when(walk.steps() > 0, [&] {
      writer.fill(keys.bytes() + values.bytes(), [&](const Value&, const ir::SharedAddress& full) {
        start_load(builder, keys, k[tile.kv_head], tile.first_key, full);
        start_load(builder, values, v[tile.kv_head], tile.first_key, full);
      });
    });
  });
}

void KeyPipeline::load_queries() const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: load Q, its statistics and dO");
  const MappedTensor q(tiles.context, TensorId::q, load_box(queries));
  const MappedTensor gradient(tiles.context, TensorId::dout, load_box(dout));
  const int statistics_bytes = QueryBlocks::statistics_bytes(tiles.context.tiling.block_m);
  const tile::RingWriter query_writer(query_ring);
  const tile::RingWriter statistics_writer(statistics_ring);
  const tile::RingWriter dout_writer(dout_ring);
  for_each_tile([&](const KeyTile&, const QueryWalk& walk) {
    builder.repeat(walk.steps(), [&](const Value&) {
      const Head head = walk.head();
      const Block block = walk.block();
      query_writer.fill(queries.bytes(), [&](const Value& stage, const ir::SharedAddress& full) {
        start_load(builder, queries.stage(stage), q[head], block.first_row, full);
      });
      statistics_writer.copy([&](const Value& stage) {
        const QueryBlocks& blocks = tiles.query_blocks;
        tile::start_load({&builder, 0, 1}, statistics(stage), blocks.statistics(blocks.id(head, block.index)),
                         statistics_bytes);
      });
      dout_writer.fill(dout.bytes(), [&](const Value&, const ir::SharedAddress& full) {
        start_load(builder, dout, gradient[head], block.first_row, full);
      });
      walk.advance();
    });
  });
}

}  // namespace attnjit::attention
