#include "attention/backward/common/key_sums.hpp"

#include <fmt/core.h>

#include "attention/addressing/tensors.hpp"
#include "attention/scores/score_function.hpp"
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"
#include "tile/copy/register_image.hpp"
#include "tile/matmul/matmul.hpp"

namespace attnjit::attention {
namespace {

constexpr int helper_warps = 4;

// More thread blocks than this on each multiprocessor would not be worth their copies of the sums.
constexpr int most_rounds = 8;

// A key's row has the sums for dK, and then those for dV.
int row_bytes(const Variant& variant) { return 2 * variant.key_width * 4; }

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

int KeySums::piece_columns() const {
  return tile::SharedTile::slab_columns(pass_.variant.key_width, pass_.variant.dtype);
}

Value KeySums::address(const KernelContext& context, const Value& which, const Value& copy, const Head& kv_head,
                       const tile::Point& at) const {
  ir::Builder& builder = context.builder;
  const Sequence& sequence = kv_head.sequence;
  const Sizes sizes = Sizes::in_kernel(context);
  const Value first_key =
      is_packed(pass_.variant, Side::keys) ? widen(sequence.keys.first) : widen(sequence.batch) * sizes.keys;
  const Value row = (first_key + at.row) * sizes.kv_heads + kv_head.index;
  const Value column = at.column + which * pass_.variant.key_width;
  return builder.parameter("key_sums", start_) + copy * builder.parameter("copy_bytes", copy_bytes_) +
         row * row_bytes(pass_.variant) + column * 4;
}

void KeySums::add(const KernelContext& context, const Value& which, const Value& walker, const Head& kv_head,
                  const tile::Point& corner, const tile::RegisterTile& piece) const {
  const auto place_of = [&](const Value& row) {
    const Value key = kv_head.key_at(corner.row + row);
    return std::pair(address(context, which, pass_.variant.deterministic ? walker : 0, kv_head, {key, corner.column}),
                     key < kv_head.sequence.keys.count);
  };
  add_rows_atomically(place_of, piece);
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
  const tile::Offset extent{helper_warps * tile::square, piece_columns()};
  const auto convert_piece = [&](TensorId gradient, const Head& kv_head, const tile::Point& corner) {
    const tile::RegisterTile total = tile::accumulator({&builder, builder.warp(), helper_warps}, extent);
    total.fill(0.0F);
    builder.repeat(builder.parameter("copies", copies_), [&](const Value& copy) {
      add_loaded_rows(total, [&](const Value& row) {
        return std::pair(
            address(context, gradient == TensorId::dk ? 0 : 1, copy, kv_head, corner + tile::Point{row, 0}),
            corner.row + row < kv_head.sequence.keys.count);
      });
    });
    if (gradient == TensorId::dk) total.scale(ScoreFunction(context).uniform_slope());
    store(StridedTensor(context, gradient, Access::write)[kv_head].from_column(corner.column), corner.row,
          convert(total, context.variant.dtype));
  };
  order_work(Sequences(context), {Side::keys, extent.row, pass_.sizes.kv_heads})([&](const WorkItem& item) {
    for (const TensorId gradient : {TensorId::dk, TensorId::dv}) {
      builder.comment(fmt::format("Round the sums into {}", name_of(gradient)));
      builder.repeat(ceil_div(context.variant.columns(gradient), extent.column), [&](const Value& piece) {
        convert_piece(gradient, item.head, {item.rank * extent.row, piece * extent.column});
      });
    }
  });
}

}  // namespace attnjit::attention
