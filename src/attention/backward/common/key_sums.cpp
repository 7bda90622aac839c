#include "attention/backward/common/key_sums.hpp"

#include <fmt/core.h>

#include "attention/addressing/tensors.hpp"
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int helper_warps = 4;

// More thread blocks than this on each multiprocessor would not be worth their copies of the sums.
constexpr int most_rounds = 8;

// A key's row has the sums for each of these gradients in turn.
std::vector<TensorId> summed(const Variant& variant) {
  if (variant.joined_gradients) return {TensorId::dk};
  return {TensorId::dk, TensorId::dv};
}

int row_bytes(const Variant& variant) { return static_cast<int>(summed(variant).size()) * variant.key_width * 4; }

}  // namespace

// There are at most as many copies as make the workspace that of a dK and dV for each query of each head.
KeySums::KeySums(const BackwardPass& pass) : pass_(pass), copies_(1) {
  const Sizes& sizes = pass.sizes;
  const Value queries = sizes.all_queries(pass.variant);
  const Value rows = widen(sizes.keys) * (is_packed(pass.variant, Side::keys) ? 1 : sizes.batch) * sizes.kv_heads;
  walkers_ = narrow(ceil_div(queries, widen(max(sizes.batch, 1))));
  if (pass.variant.deterministic) {
    const Value places = most_rounds * pass.program.input("multiprocessors", ir::Type::i32);
    const Value enough = ceil_div(places, max(sizes.batch * sizes.kv_heads, 1));
    walkers_ = min(walkers_, narrow(min(max(queries * sizes.heads / max(rows, 1), 1), widen(enough))));
    copies_ = walkers_;
  }
  copy_bytes_ = rows * row_bytes(pass.variant);
  start_ = pass.program.workspace(copy_bytes_ * copies_);
}

void KeySums::for_each_tile(const KernelContext& context,
                            const std::function<void(const QueryTile&, const Value&)>& body) const {
  ir::Builder& builder = context.builder;
  const Sizes& host = pass_.sizes;
  const int slices = context.variant.key_width / context.tiling.block_d;
  builder.set_blocks(host.slots * min(host.kv_heads, host.heads) * walkers_ * slices);
  const Sequences sequences(context);
  const Value walkers = builder.parameter("walkers", walkers_);
  Value rest = builder.block_index();
  const auto next = [&](const Value& count) { return std::exchange(rest, rest / count) % count; };
  const Value first_column = next(slices) * context.tiling.block_d;
  const Value walker = next(walkers);
  const Value kv_head_index = next(sequences.sizes.kv_heads);
  const Head kv_head{sequences.in_slot(rest), kv_head_index};

  const Value has_rows = is_packed(context.variant, Side::queries) ? true : kv_head.sequence.is_real;
  const Value queries = select(has_rows, kv_head.sequence.queries.extent, 0);
  builder.repeat(ceil_div(max(queries - walker, 0), walkers), [&](const Value& turn) {
    builder.repeat(ceil_div(sequences.sizes.group, context.tiling.block_h), [&](const Value& part) {
      body(tile_with_list(context, kv_head, part, walker + turn * walkers, first_column), walker);
      // This frees the shared memory, and puts the next tile's additions to the sums after this one's.
      builder.sync_block();
    });
  });
}

KeySums::Rows KeySums::rows(const KernelContext& context, const Value& walker, const Head& kv_head,
                            const Value& first_place, const tile::RegisterTile& like) const {
  ir::Builder& builder = context.builder;
  const Sequence& sequence = kv_head.sequence;
  const Sizes sizes = Sizes::in_kernel(context);
  const Value copy = pass_.variant.deterministic ? walker : 0;
  const Value start = builder.parameter("key_sums", start_) + copy * builder.parameter("copy_bytes", copy_bytes_);
  const Value first_key =
      is_packed(pass_.variant, Side::keys) ? widen(sequence.keys.first) : widen(sequence.batch) * sizes.keys;
  Rows rows;
  for (const tile::Line& line : like.lines(tile::Axis::row)) {
    const Value key = kv_head.key_at(first_place + line.index);
    const Value row = (first_key + key) * sizes.kv_heads + kv_head.index;
    rows.push_back({start + row * row_bytes(pass_.variant), key < sequence.keys.count});
  }
  return rows;
}

KeySums::Rows KeySums::from_column(Rows rows, const Value& which, const Value& column) const {
  for (tile::RowPlace& row : rows) row.address = row.address + (column + which * pass_.variant.key_width) * 4;
  return rows;
}

void KeySums::build_clear() const {
  constexpr int chunks_in_thread = 8;
  ir::Builder& builder = pass_.add_kernel("clear_keys", helper_warps).builder;
  const int pass_bytes = helper_warps * builder.target().lanes * ir::chunk_bytes;
  const Value bytes = copy_bytes_ * copies_;
  builder.set_blocks(narrow(ceil_div(bytes, chunks_in_thread * pass_bytes)));
  for (int n = 0; n < chunks_in_thread; ++n) {
    const Value offset =
        (widen(builder.block_index()) * chunks_in_thread + n) * pass_bytes + builder.thread_index() * ir::chunk_bytes;
    builder.store_global(builder.parameter("key_sums", start_) + offset, {0, 0, 0, 0}, ir::chunk_bytes,
                         offset < builder.parameter("bytes", bytes));
  }
}

void KeySums::build_convert() const {
  const KernelContext context = pass_.add_kernel("convert_keys", helper_warps);
  ir::Builder& builder = context.builder;
  const tile::Offset extent{helper_warps * tile::square,
                            tile::SharedTile::slab_columns(context.variant.key_width, context.variant.dtype)};
  const auto convert_piece = [&](TensorId gradient, const Head& kv_head, const tile::Point& corner) {
    const tile::RegisterTile total = tile::accumulator({&builder, builder.warp(), helper_warps}, extent);
    total.fill(0.0F);
    builder.repeat(builder.parameter("copies", copies_), [&](const Value& copy) {
      add_loaded_rows(total, from_column(rows(context, copy, kv_head, corner.row, total),
                                         gradient == TensorId::dk ? 0 : 1, corner.column));
    });
    store(StridedTensor(context, gradient, Access::write)[kv_head].from_column(corner.column), corner.row,
          convert(total, context.variant.dtype));
  };
  order_work(Sequences(context), {Side::keys, extent.row, pass_.sizes.kv_heads})([&](const WorkItem& item) {
    for (const TensorId gradient : summed(context.variant)) {
      builder.comment(fmt::format("Round the sums into {}", name_of(gradient)));
      builder.repeat(ceil_div(context.variant.columns(gradient), extent.column), [&](const Value& piece) {
        convert_piece(gradient, item.head, {item.rank * extent.row, piece * extent.column});
      });
    }
  });
}

}  // namespace attnjit::attention
