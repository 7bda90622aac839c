#include "attention/backward/common/backward_helpers.hpp"

#include <fmt/core.h>

#include "attention/backward/common/query_sums.hpp"
#include "attention/backward/common/statistics.hpp"
#include "attention/blocks/block_lists.hpp"
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"
#include "tile/copy/register_image.hpp"

namespace attnjit::attention {
namespace {

tile::Team whole_block(ir::Builder& builder) { return {&builder, builder.warp(), builder.warps()}; }

// Returns a team that lays tiles out as the kernel for dK and dV does, and so can read its register images.
tile::Team like_keys_kernel(const KernelContext& context) {
  tile::Team team = whole_block(context.builder);
  if (context.tiling.in_tensor_memory) team.unit = tile::MatrixUnit::tensor_memory;
  return team;
}

// Calls `visit` with the block of queries that this thread block takes. The kernel isn't launched if it is `needless`.
void for_query_blocks(const KernelContext& context, const BackwardPass& pass, const Value& needless,
                      const VisitItem& visit) {
  ir::Builder& builder = context.builder;
  const WorkOrder order =
      order_work(Sequences(context), {Side::queries, pass.tiling.block_m, select(needless, 0, pass.sizes.heads)});
  // The counter for the tiles has to be cleared even if there are no queries.
  if (!pass.counters) return order(visit);
  builder.set_blocks(max(pass.query_blocks, 1));
  builder.when(builder.block_index() < builder.parameter("query_blocks", pass.query_blocks), [&] { order(visit); });
}

void clear(const tile::Team& team, const Value& address, int bytes) {
  for (int done = 0; done < bytes; done += team.threads() * ir::chunk_bytes) {
    const Value offset = team.thread() * ir::chunk_bytes + done;
    const Value inside = done + team.threads() * ir::chunk_bytes <= bytes ? Value(true) : offset < bytes;
    team.builder->store_global(address + offset, {0, 0, 0, 0}, ir::chunk_bytes, inside);
  }
}

// Ordered sums reach dq only through a tile that visits their block. A block that is seen at all is nearly always seen
// by the tile at its own position, so any other is cleared here, at worst needlessly.
void clear_if_unseen(const KernelContext& context, const Head& head, const Value& block) {
  const Tiling& tiling = context.tiling;
  const Sequence& sequence = head.sequence;
  const Value first_query = block * tiling.block_m;
  const Value position = first_query + (tiling.block_m - 1) + sequence.diagonal;
  const Value first_key = max(min(position, sequence.keys.count - 1), 0) / tiling.block_n * tiling.block_n;
  const BlockRange seen = Visibility(context).query_blocks(sequence, {first_key, tiling.block_n}, tiling.block_m);
  context.builder.when((sequence.keys.count == 0) | !seen.contains(block), [&] {
    const tile::RegisterTile zeros =
        accumulator(whole_block(context.builder), {tiling.block_m, context.variant.key_width});
    zeros.fill(0.0F);
    store(StridedTensor(context, TensorId::dq, Access::write)[head], first_query,
          convert(zeros, context.variant.dtype));
  });
}

// Each thread block clears the counter of its own number, so that none is missed even if packed sequences overlap.
void clear_counters(const KernelContext& context, const BackwardPass& pass, const Value& counters) {
  ir::Builder& builder = context.builder;
  const Value index = builder.block_index();
  builder.in_lanes(builder.thread_index() == 0, [&] {
    builder.store_global(builder.parameter("counters", counters), {0}, 4, index == 0);
    if (!pass.design.orders_sums) return;
    builder.store_global(QueryBlocks(context, pass).counter(index), {0}, 4,
                         index < builder.parameter("query_blocks", pass.query_blocks));
  });
}

// The number of parts that the kernel for their sum loads at once.
constexpr int parts_in_flight = 4;

// Adds up one piece of a tile's register images, which is a square of rows for each warp and a few columns.
void sum_piece(const KernelContext& context, const PartSums& sums, const WorkItem& item, PartSums::Gradient which,
               const Value& piece, tile::Offset extent) {
  ir::Builder& builder = context.builder;
  const TensorId tensor = which == PartSums::dk ? TensorId::dk : TensorId::dv;
  builder.comment(fmt::format("Add up the parts of {}", name_of(tensor)));
  const tile::RegisterTile total = accumulator(like_keys_kernel(context), extent);
  total.fill(0.0F);
  builder.repeat(ceil_div(sums.parts, parts_in_flight), [&](const Value& round) {
    for (int n = 0; n < parts_in_flight; ++n) {
      const Value part = round * parts_in_flight + n;
      const Value image = sums.address(item.head, item.rank, part, which) + piece * tile::register_image_bytes(extent);
      total.combine(load_registers(total, image, part < sums.parts), std::plus{});
    }
  });
  const int across = (which == PartSums::dk ? context.widths().keys : context.widths().values) / extent.column;
  store(StridedTensor(context, tensor, Access::write)[item.head].from_column(piece % across * extent.column),
        item.rank * context.tiling.block_n + piece / across * extent.row, convert(total, context.variant.dtype));
}

}  // namespace

void build_prepare(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("prepare", pass.tiling.block_m / tile::square);
  const tile::Team team = whole_block(context.builder);
  if (pass.counters) clear_counters(context, pass, *pass.counters);
  for_query_blocks(context, pass, pass.is_one_kernel, [&](const WorkItem& item) {
    const QueryBlocks blocks(context, pass);
    const QueryStatistics statistics(context, pass);
    const Value first_query = item.rank * blocks.rows();
    statistics.compute_block(team, item.head, first_query, [&](const Value& row, const Statistics& computed) {
      statistics.store(item.head, first_query + row, computed);
    });
    if (pass.design.orders_sums) return clear_if_unseen(context, item.head, item.rank);
    context.builder.when(!context.flag("has_one_tile", pass.has_one_tile), [&] {
      clear(team, blocks.sums(blocks.id(item.head, item.rank)), QueryBlocks::sum_bytes(pass));
    });
  });
}

void build_convert_queries(const BackwardPass& pass) {
  const Tiling& tiling = pass.tiling;
  const int warps = tiling.in_tensor_memory ? tiling.block_m / rows_per_warp(pass.design.unit) : tiling.warps;
  const KernelContext context = pass.add_kernel("convert", warps);
  const QueryBlocks blocks(context, pass);
  for_query_blocks(context, pass, pass.has_one_tile, [&](const WorkItem& item) {
    const tile::RegisterTile like = query_gradient_tile(context, like_keys_kernel(context), pass.design.unit);
    const tile::RegisterTile sums(like.team(), like.layout(), pass.design.query_sum_type);
    for (int first = 0; first < context.widths().keys; first += like.layout().extent.column) {
      const int before = tile::register_image_bytes({tiling.block_m, first});
      sums.assign(load_registers(sums, blocks.sums(blocks.id(item.head, item.rank)) + before));
      store_query_sums(context, item.head, item.rank * blocks.rows(), sums, first);
    }
  });
}

// There are few tiles when this kernel runs, so each is shared out among many thread blocks.
void build_sum_parts(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("sum", key_team_warps(pass.tiling));
  const PartSums sums(context, pass);
  const Widths widths = context.widths();
  const tile::Offset extent{rows_per_warp(pass.design.unit) * context.builder.warps(),
                            std::gcd(std::gcd(widths.keys, widths.values), 2 * tile::square)};
  const auto pieces_of = [&](int columns) { return pass.tiling.block_n / extent.row * (columns / extent.column); };
  const int pieces = pieces_of(widths.keys) + pieces_of(widths.values);
  const WorkShape shape{Side::keys, pass.tiling.block_n,
                        select(pass.parts.count() > 1, pass.sizes.kv_heads * pieces, 0)};
  order_work(Sequences(context), shape)([&](WorkItem item) {
    const Value piece = item.head.index % pieces;
    item.head.index = item.head.index / pieces;
    context.builder.when(
        piece < pieces_of(widths.keys), [&] { sum_piece(context, sums, item, PartSums::dk, piece, extent); },
        [&] { sum_piece(context, sums, item, PartSums::dv, piece - pieces_of(widths.keys), extent); });
  });
}

}  // namespace attnjit::attention
