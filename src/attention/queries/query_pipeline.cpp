#include "attention/queries/query_pipeline.hpp"

#include "attention/queries/picker.hpp"
#include "support/arithmetic.hpp"
#include "support/text.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

std::vector<TensorId> resident_in(Pass pass) {
  if (pass == Pass::forward) return {TensorId::q};
  return {TensorId::q, TensorId::dout};
}

// A planned tile is drawn late anyway, so a deep queue only keeps very short tiles from waiting for the consumers.
constexpr int planned_tiles_ahead = 4;

int helper_warps(const Variant& variant, const Tiling& tiling) {
  return Route(variant, tiling, TensorId::v).converts() ? ir::warps_per_warpgroup : 0;
}

// Returns the number of producer warps that follow the tiles, which is all but the one that picks them.
int following_warps(const Variant& variant, const Tiling& tiling) {
  int warps = helper_warps(variant, tiling) + (tiling.in_tensor_memory ? 1 : 0);
  for (const TensorId tensor : {TensorId::q, TensorId::k, TensorId::v}) warps += Route(variant, tiling, tensor).warps;
  return warps;
}

// Declares the stages in which a tensor lands, if it has to be converted. Q and large tiles get only one, to leave room
// for more keys. Pages take longer to arrive, so there the second stage is worth more.
std::optional<Loader::Landing> landing(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling,
                                       TensorId tensor, tile::Offset extent) {
  if (!Route(variant, tiling, tensor).converts()) return std::nullopt;
  const bool widens = variant.kv_dtype != variant.dtype;
  const bool large = extent.row * extent.column > (variant.has(TensorId::page_table) ? 24 : 16) * kibibyte ||
                     (widens && variant.key_width > 128);
  const int stages = large || tensor == TensorId::q ? 1 : 2;
  return Loader::Landing{{layout, name_of(tensor), extent, variant.dtype_of(tensor), stages},
                         {layout, "landing barriers", stages}};
}

// Forward computes a slice of o from the same slice of V, and backward needs all of V.
tile::Offset value_extent(const Variant& variant, const Tiling& tiling) {
  const tile::Offset extent{
      tiling.block_n, variant.pass == Pass::forward ? tiling.block_d / tiling.operand_parts() : variant.value_width};
  return Route(variant, tiling, TensorId::v).conversion == Route::Conversion::transpose ? extent.transposed() : extent;
}

Route route_of(const KernelContext& context, TensorId tensor) { return {context.variant, context.tiling, tensor}; }

tile::Ring ring_for(const KernelContext& context, TensorId tensor, const tile::Ring::Barriers& barriers) {
  const int readers = context.tiling.in_tensor_memory ? 1 : context.tiling.warps;
  return {context.builder, barriers, route_of(context, tensor).writers(), readers};
}

}  // namespace

QueryPipeline::Buffers::Buffers(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling,
                                const Options& options)
    : options(options),
      resident(layout, variant.pass == Pass::forward ? "Q" : "Q and dO",
               {tiling.block_m, variant.key_width - options.held_columns}, variant.dtype,
               options.resident_stages * (variant.pass == Pass::forward ? 1 : 2)),
      keys(layout, "K", {tiling.block_n / tiling.operand_parts(), variant.key_width}, variant.dtype, tiling.stages),
      values(layout, "V", value_extent(variant, tiling), variant.dtype, tiling.stages),
      bias(StagedBias::declare(layout, variant, tiling)),
      resident_ring(layout, "Q barriers", options.resident_stages),
      key_ring(layout, "K barriers", tiling.stages),
      value_ring(layout, "V barriers", tiling.stages),
      work(layout, QueryTiles::word_count(variant, tiling),
           tiling.is_planned() ? planned_tiles_ahead : tiles_ahead(variant, Side::queries, options.grid)),
      hunger(layout, "hunger barriers", tiling.is_planned() ? 1 : 0),
      landed_queries(landing(layout, variant, tiling, TensorId::q, resident.extent)),
      landed_keys(landing(layout, variant, tiling, TensorId::k, keys.extent)),
      landed_values(landing(layout, variant, tiling, TensorId::v, {tiling.block_n, tiling.block_d})) {
  layout.reserve(round_up(layout.bytes(), ir::swizzle_alignment));
}

QueryPipeline::QueryPipeline(const KernelContext& context, const Buffers& buffers)
    : tiles(context, buffers.options.grid),
      resident_tensors(resident_in(context.variant.pass)),
      resident_tiles(context.builder, buffers.resident),
      keys(context.builder, buffers.keys),
      values(context.builder, buffers.values),
      bias(context, buffers.bias),
      resident_ring(ring_for(context, TensorId::q, buffers.resident_ring)),
      key_ring(ring_for(context, TensorId::k, buffers.key_ring)),
      value_ring(ring_for(context, TensorId::v, buffers.value_ring)),
      work(context.builder, buffers.work, following_warps(context.variant, context.tiling) + context.tiling.warps),
      options_(buffers.options),
      hunger_(context.builder, buffers.hunger, route_of(context, TensorId::k).warps, 1),
      query_loader_(context, route_of(context, TensorId::q), resident_tiles, resident_ring, buffers.landed_queries),
      key_loader_(context, route_of(context, TensorId::k), keys, key_ring, buffers.landed_keys),
      value_loader_(context, route_of(context, TensorId::v), values, value_ring, buffers.landed_values) {}

Objection QueryPipeline::obstacle(const Problem& problem, const ir::TargetInfo& target) {
  if (!ir::describe(Target::parse(target.name)).has(ir::Feature::wgmma))
    return fmt::format("{} has no wgmma, which the specialised schedule is built on", target.name);
  if (!target.has(ir::Feature::tma)) return "the driver refuses the specialised schedule's tensor maps";
  if (problem.variant.dtype == DType::f32) return "wgmma can't transpose floats, as V would need";
  return obstacle_to_loading(problem.variant);
}

Objection QueryPipeline::obstacle_to_tensor_memory(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  if (!target.has(ir::Feature::tensor_memory)) return fmt::format("{} has no tensor memory", target.name);
  if (!target.has(ir::Feature::tma)) return "the driver refuses the tensor-memory schedule's tensor maps";
  if (variant.dtype == DType::f32) return "the tensor-memory schedule takes no float32";
  if (variant.has_chosen_keys()) return "one query's heads seldom fill the 128 rows of tensor memory";
  if (variant.key_width > 256)
    return "head dims over 256, as in latent attention, don't fit the tensor-memory schedule";
  return obstacle_to_loading(variant);
}

Objection QueryPipeline::obstacle_to_loading(const Variant& variant) {
  if (variant.has(TensorId::q_rope)) return "it can't take q in two parts";
  if (variant.has_composite_keys()) return "it can't take k_rope or kv_group_descale";
  const auto awkward = variant.unaligned({TensorId::q, TensorId::k, TensorId::v, TensorId::dout});
  if (awkward.empty()) return std::nullopt;
  return fmt::format(
      "TMA can't load {}: it needs contiguous rows that start and end at multiples of 16 bytes, and no negative stride",
      join(awkward));
}

bool QueryPipeline::suits_clusters(const Variant& variant, const Tiling& tiling) {
  return Route(variant, tiling, TensorId::k).is_direct() && Route(variant, tiling, TensorId::v).is_direct() &&
         !tiling.is_planned() && !variant.traits.listed;
}

int QueryPipeline::producer_warps(const Variant& variant, const Tiling& tiling) {
  return round_up(1 + following_warps(variant, tiling), ir::warps_per_warpgroup);
}

// With the fewest registers, a warp that gathers rows has too few copies in flight. The widest outputs can't spare any.
int QueryPipeline::producer_registers(const Variant& variant, const Tiling& tiling) {
  constexpr int comfortable = 32;
  constexpr int with_descriptors = 40;
  if (tiling.in_tensor_memory) return with_descriptors;
  const bool is_busy =
      tiling.block_h != 1 || tiling.is_planned() || variant.has_scattered_keys() || variant.kv_dtype != variant.dtype;
  return is_busy && tiling.block_d <= 192 ? comfortable : tile::fewest_registers;
}

SharedTile QueryPipeline::resident(int index, const Value& stage) const {
  return resident_tiles.stage(stage * static_cast<int>(resident_tensors.size()) + index);
}

SharedTile QueryPipeline::value_operand(const Value& stage) const {
  return value_loader_.route.conversion == Route::Conversion::transpose ? values.stage(stage).transposed()
                                                                        : values.stage(stage);
}

void QueryPipeline::run(const std::function<void(const tile::Team&)>& consumer, const ir::Body& multiplier) const {
  const KernelContext& context = tiles.context;
  const auto load_own_rows = [&](const tile::Team& team) {
    query_loader_.route.is_direct() ? load_resident() : load_queries(team.warp);
  };
  std::vector<tile::Role> producers{[&] { pick_tiles(tiles, work, hunger_); },
                                    {query_loader_.route.warps, load_own_rows}};
  for (const Loader* loader : {&key_loader_, &value_loader_})
    producers.emplace_back(loader->route.warps,
                           [this, loader](const tile::Team& team) { load_key_blocks(*loader, team.warp); });
  if (const int helpers = helper_warps(context.variant, context.tiling); helpers > 0)
    producers.emplace_back(helpers, [&](const tile::Team& team) { convert(team); });
  if (multiplier) producers.emplace_back(multiplier);
  context.builder.sync_cluster();
  tile::specialise(context.builder, producers, consumer, producer_registers(context.variant, context.tiling));
  if (context.tiling.cluster > 1) context.builder.sync_cluster();
}

void QueryPipeline::for_each_tile(const Visit& body, const Visit& meanwhile) const {
  const tile::WorkQueue::Reader reader(work);
  if (options_.loaders_await && meanwhile)
    tiles.context.builder.when(!reader.closed(), [&] { meanwhile(tiles.from_words(reader.current())); });
  if (options_.loaders_await) tiles.context.builder.await_earlier();
  reader.for_each([&](const tile::WorkQueue::Message& message) { body(tiles.from_words(message)); });
}

void QueryPipeline::convert(const tile::Team& helpers) const {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Helpers: convert what has landed");
  const ir::Body convert_queries = query_loader_.converter(helpers);
  const ir::Body convert_keys = key_loader_.converter(helpers);
  const ir::Body convert_values = value_loader_.converter(helpers);
  for_each_tile([&](const QueryTile& tile) {
    convert_queries();
    builder.repeat(tiles.key_blocks(tile).count, [&](const Value&) {
      convert_keys();
      convert_values();
    });
  });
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
  for_each_tile([&](const QueryTile& tile) {
    builder.in_lanes(options_.prefetches ? builder.elect() : Value(false), [&] {
      for (const MappedTensor& tensor : tensors)
        prefetch(builder, resident_tiles.extent(), tensor[tile.head].from_column(options_.held_columns),
                 tile.first_query);
    });
    writer.fill(count * resident_tiles.bytes(), [&](const Value& stage, const ir::SharedAddress& full) {
      for (int n = 0; n < count; ++n)
        start_load(builder, resident(n, stage), tensors[n][tile.head].from_column(options_.held_columns),
                   tile.first_query, full);
    });
  });
}

void QueryPipeline::load_queries(const Value& index) const {
  tiles.context.builder.comment("Producer: load q");
  constexpr int warpgroup_rows = ir::warps_per_warpgroup * tile::square;
  // The helpers convert all rows, so then none can be left out.
  const bool leaves_out = rests_warpgroups(tiles.context.tiling) && !query_loader_.route.converts();
  const Loader::Producer producer(query_loader_, index);
  for_each_tile([&](const QueryTile& tile) {
    const Value rows = leaves_out ? round_up(tile.rows_left(), warpgroup_rows) : tiles.context.tiling.block_m;
    producer.open(tile.head, 0)(tile.first_row(), rows, {});
  });
}

void QueryPipeline::load_key_blocks(const Loader& loader, const Value& index) const {
  const KernelContext& context = tiles.context;
  ir::Builder& builder = context.builder;
  builder.comment(fmt::format("Producer: load {}", name_of(loader.route.tensor)));
  const bool is_keys = loader.route.tensor == TensorId::k;
  const bool is_slice = !is_keys && context.variant.pass == Pass::forward;
  // A thread block's part is some of the keys of K, and some of the columns of V.
  const Value part = context.tiling.operand_parts() > 1 ? builder.rank() : 0;
  const tile::Point own{is_keys ? part * keys.extent().row : 0, is_keys ? 0 : part * values.extent().column};
  const Loader::Producer producer(loader, index);
  std::optional<tile::RingWriter> hunger;
  if (is_keys && hunger_.stages > 0) hunger.emplace(hunger_);
  const auto load_tile = [&](const QueryTile& tile) {
    const Blocks blocks = tiles.key_blocks(tile);
    const Value above = builder.rank() * context.tiling.block_m;
    const Value read_once = options_.evicts
                                ? (tile.first_row() <= above) & (tile.rows_left() + above <= context.tiling.tile_rows())
                                : false;
    const Loader::Producer::Load load =
        producer.open(tile.kv_head(), is_slice ? tile.first_column + own.column : 0, read_once);
    builder.repeat(blocks.count, [&](const Value& step) {
      if (hunger)
        builder.when(step == max(blocks.count - blocks_before_drawing, 0), [&] { hunger->write([](const Value&) {}); });
      const Value first_key = blocks.at(step).first_row;
      const Loader::Companion with_bias{bias.bytes(), [&](const Value& stage, const ir::SharedAddress& full) {
                                          bias.start_load(stage, tile.head, {tile.first_query, first_key}, full);
                                        }};
      load(first_key + own.row, context.tiling.block_n, is_keys ? with_bias : Loader::Companion{});
    });
  };
  for_each_tile(load_tile, [&](const QueryTile& tile) { prefetch_first_blocks(loader, tile); });
}

// This is only for splits, whose walks are short and come from memory.
void QueryPipeline::prefetch_first_blocks(const Loader& loader, const QueryTile& tile) const {
  const KernelContext& context = tiles.context;
  if (!tiles.splits || !loader.route.is_direct()) return;
  const int rows = context.tiling.block_n / context.tiling.cluster;
  const SharedTile stages = (loader.route.tensor == TensorId::k ? keys : values).rows(0, rows);
  const tile::MappedMatrix matrix = MappedTensor(context, loader.route.tensor, load_box(stages))[tile.kv_head()];
  const Blocks blocks = tiles.key_blocks(tile);
  context.builder.in_lanes(context.builder.lane() < min(blocks.count, context.tiling.stages), [&] {
    prefetch(context.builder, stages.extent(), matrix,
             blocks.at(context.builder.lane()).first_row + context.builder.rank() * rows);
  });
}

}  // namespace attnjit::attention
