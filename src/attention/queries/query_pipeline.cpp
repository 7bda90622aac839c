#include "attention/queries/query_pipeline.hpp"

#include "support/arithmetic.hpp"
#include "support/text.hpp"
#include "tile/copy/shared_conversion.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

constexpr int loader_warps = 3;

std::vector<TensorId> resident_in(Pass pass) {
  if (pass == Pass::forward) return {TensorId::q};
  return {TensorId::q, TensorId::dout};
}

int transposing_warps(const Variant& variant) { return is_fp8(variant.dtype) ? ir::warps_per_warpgroup : 0; }

// Returns the stages through which an fp8 V is loaded before it is transposed. A large block gets only one, to leave
// room for more keys.
int loaded_stages(const Variant& variant, const Tiling& tiling) {
  if (!is_fp8(variant.dtype)) return 0;
  return tiling.block_n * tiling.block_d > 16 * kibibyte ? 1 : 2;
}

// Forward computes a slice of o from the same slice of V, and backward needs all of V.
tile::Offset value_extent(const Variant& variant, const Tiling& tiling) {
  const tile::Offset extent{tiling.block_n, variant.pass == Pass::forward ? tiling.block_d : variant.value_width};
  return is_fp8(variant.dtype) ? extent.transposed() : extent;
}

}  // namespace

QueryPipeline::Buffers::Buffers(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling,
                                const Options& options)
    : options(options),
      resident(layout, variant.pass == Pass::forward ? "Q" : "Q and dO", {tiling.block_m, variant.key_width},
               variant.dtype, options.resident_stages * (variant.pass == Pass::forward ? 1 : 2)),
      keys(layout, "K", {tiling.block_n, variant.key_width}, variant.dtype, tiling.stages),
      values(layout, "V", value_extent(variant, tiling), variant.dtype, tiling.stages),
      bias(StagedBias::declare(layout, variant, tiling)),
      resident_ring(layout, "Q barriers", options.resident_stages),
      key_ring(layout, "K barriers", tiling.stages),
      value_ring(layout, "V barriers", tiling.stages),
      work(layout, QueryTiles::word_count(variant, tiling), tiles_ahead(variant, Side::queries, options.grid)),
      loaded_values(layout, "loaded V", {tiling.block_n, tiling.block_d}, variant.dtype,
                    loaded_stages(variant, tiling)),
      loaded_ring(layout, "loaded V barriers", loaded_values.stages) {
  layout.reserve(round_up(layout.bytes(), ir::swizzle_alignment));
}

QueryPipeline::QueryPipeline(const KernelContext& context, const Buffers& buffers)
    : tiles(context, buffers.options.grid),
      resident_tensors(resident_in(context.variant.pass)),
      resident_tiles(context.builder, buffers.resident),
      keys(context.builder, buffers.keys),
      values(context.builder, buffers.values),
      bias(context, buffers.bias),
      resident_ring(context.builder, buffers.resident_ring, 1, context.tiling.warps),
      key_ring(context.builder, buffers.key_ring, 1, context.tiling.warps),
      value_ring(context.builder, buffers.value_ring, std::max(transposing_warps(context.variant), 1),
                 context.tiling.warps),
      work(context.builder, buffers.work, loader_warps + transposing_warps(context.variant) + context.tiling.warps),
      options_(buffers.options),
      loaded_values_(context.builder, buffers.loaded_values),
      loaded_ring_(context.builder, buffers.loaded_ring, 1, transposing_warps(context.variant)) {}

Objection QueryPipeline::obstacle(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  if (!ir::describe(Target::parse(target.name)).has(ir::Feature::wgmma))
    return fmt::format("{} has no wgmma, which the specialised schedule is built on", target.name);
  if (!target.has(ir::Feature::tma)) return "the driver refuses the specialised schedule's tensor maps";
  if (variant.dtype == DType::f32) return "wgmma can't transpose floats, as V would need";
  if (problem.schedule.block_h.value_or(1) > 1) return "TMA can't load the queries of several heads into one tile";
  if (variant.kv_dtype != variant.dtype) return "k and v have to be widened, which the warps that compute do";
  if (variant.has(TensorId::page_table) && variant.tensors.at(TensorId::page_table).strides != Strides::aligned)
    return "TMA needs pages that are multiples of 16 keys, in pools under 16 GiB";
  const auto awkward = variant.unaligned({TensorId::q, TensorId::k, TensorId::v, TensorId::dout});
  if (awkward.empty()) return std::nullopt;
  return fmt::format(
      "TMA can't load {}: it needs contiguous rows that start and end at multiples of 16 bytes, and no negative stride",
      join(awkward));
}

int QueryPipeline::producer_warps(const Variant& variant) { return tile::producer_warps + transposing_warps(variant); }

SharedTile QueryPipeline::resident(int index, const Value& stage) const {
  return resident_tiles.stage(stage * static_cast<int>(resident_tensors.size()) + index);
}

SharedTile QueryPipeline::value_operand(const Value& stage) const {
  return loaded_values_.stages() > 0 ? values.stage(stage).transposed() : values.stage(stage);
}

void QueryPipeline::run(const std::function<void(const tile::Team&)>& consumer) const {
  const bool transposes = loaded_values_.stages() > 0;
  const auto load_values = [&] {
    load_key_blocks(TensorId::v, transposes ? loaded_ring_ : value_ring, transposes ? loaded_values_ : values);
  };
  std::function<void(const tile::Team&)> helper;
  if (transposes) helper = [&](const tile::Team& team) { transpose_values(team); };
  tiles.context.builder.sync_block();
  tile::specialise(tiles.context.builder,
                   {[&] { pick_tiles(); }, [&] { load_resident(); },
                    [&] { load_key_blocks(TensorId::k, key_ring, keys); }, load_values},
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
  tensors.reserve(resident_tensors.size());
  for (const TensorId id : resident_tensors) tensors.emplace_back(tiles.context, id, load_box(resident_tiles));
  const int count = static_cast<int>(tensors.size());
  if (options_.prefetches_output && tiles.context.variant.is_aligned(TensorId::o))
    tensors.emplace_back(tiles.context, TensorId::o, load_box(resident_tiles));
  const tile::RingWriter writer(resident_ring);
  tile::WorkQueue::Reader(work).for_each([&](const tile::WorkQueue::Message& message) {
    const QueryTile tile = tiles.from_words(message);
    builder.in_lanes(options_.prefetches ? builder.elect() : Value(false), [&] {
      for (const MappedTensor& tensor : tensors)
        prefetch(builder, resident_tiles.extent(), tensor[tile.head], tile.first_query);
    });
    writer.fill(count * resident_tiles.bytes(), [&](const Value& stage, const ir::SharedAddress& full) {
      for (int n = 0; n < count; ++n)
        start_load(builder, resident(n, stage), tensors[n][tile.head], tile.first_query, full);
    });
  });
}

void QueryPipeline::load_key_blocks(TensorId id, const tile::Ring& ring, const SharedTile& stages) const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment(fmt::format("Producer: load {}", name_of(id)));
  const bool paged = tiles.context.variant.has(TensorId::page_table);
  const MappedTensor tensor(tiles.context, id, load_box(paged ? stages.rows(0, page_granule) : stages));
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
      // Each lane looks up the page of `page_granule` rows, before the wait for the stage to be free.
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
