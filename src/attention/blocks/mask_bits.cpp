#include "attention/blocks/mask_bits.hpp"

#include "attention/blocks/block_lists.hpp"
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

using tile::Axis;
using tile::square;

constexpr int most_bytes = 32 << 20;
constexpr int blocks_per_multiprocessor = 4;

// How the bits of a row of `columns` scores are spread over the lanes that hold it.
struct RowOfBits {
  RowOfBits(const ir::TargetInfo& target, int columns) {
    for (const ir::Digit& digit : tile::square_instruction(target).c.lanes)
      lanes *= digit.step.column == 0 ? 1 : digit.count;
    lane_words = ceil_div(columns / lanes, StoredVisibility::word_bits);
  }

  int bytes() const { return lanes * lane_words * 4; }
  // Returns how far into a block's bits this lane's words for a row of the tile start.
  Value offset(const tile::RegisterTile& tile, const Value& row) const {
    return row * bytes() + tile.origin().column / tile.layout().run() * (lane_words * 4);
  }

  int lanes = 1;
  int lane_words = 0;
};

// Evaluates the mask for a warp's 16 rows of a block, a square at a time, and stores the bits.
void store_bits(const KernelContext& context, const Cut& cut, const Head& head, const tile::Point& corner,
                const Value& address) {
  ir::Builder& builder = context.builder;
  const Visibility visibility(context);
  const tile::RegisterTile tile = accumulator(tile::Team{&builder, 0, 1}, {square, square});
  const std::vector<tile::Line> rows = tile.lines(Axis::row);
  const RowOfBits format(builder.target(), cut.block_rows);
  const int square_bits = square / format.lanes;
  const int word_squares = StoredVisibility::word_bits / square_bits;
  const Value first_row = builder.warp() * square;
  builder.repeat(format.lane_words, [&](const Value& word) {
    std::vector<Variable> sums;
    sums.reserve(rows.size());
    while (sums.size() < rows.size()) sums.emplace_back(builder, Value(0));
    builder.repeat(min(cut.block_rows / square - word * word_squares, word_squares), [&](const Value& further) {
      const tile::Point at = corner + tile::Point{first_row, (word * word_squares + further) * square};
      const ScoreBlock scores = cut.side == Side::queries ? ScoreBlock{tile, head, {at.row, at.column}, Axis::row}
                                                          : ScoreBlock{tile, head, {at.column, at.row}, Axis::column};
      const std::vector<Value> bits = StoredVisibility::pack(tile.layout(), visibility.visible(scores));
      for (std::size_t n = 0; n < rows.size(); ++n) sums[n].set(sums[n] | (bits[n] << further * square_bits));
    });
    for (std::size_t n = 0; n < rows.size(); ++n)
      builder.store_global(address + (format.offset(tile, first_row + rows[n].index) + word * 4), {sums[n]}, 4);
  });
}

}  // namespace

StoredVisibility BitsPlace::load(const tile::RegisterTile& scores) const {
  ir::Builder& builder = *scores.team().builder;
  const RowOfBits format(builder.target(), scores.layout().extent.column);
  StoredVisibility stored{exists, {}};
  for (const tile::Line& row : scores.lines(Axis::row)) {
    const Value first = address + format.offset(scores, row.index);
    for (int word = 0; word < format.lane_words; ++word)
      stored.words.push_back(builder.load_global(first + word * 4, ir::Type::i32, 4, exists)[0]);
  }
  return stored;
}

bool MaskBits::suit(const Variant& variant, const Cut& cut) {
  return !variant.mask_function.empty() && !variant.traits.mask_by_head && cut.heads == 1 && !variant.values_in_keys;
}

// A call that leaves multiprocessors idle would gain less than the further kernel costs.
MaskBits::MaskBits(const KernelContext& reader, const ListStorage& lists)
    : cut_(lists.cut), block_bytes_(cut_.tile_rows * RowOfBits(reader.builder.target(), cut_.block_rows).bytes()) {
  const Sizes sizes = Sizes::on_host(reader.program, reader.variant);
  const Value tiles = TileNumbers(reader.variant, sizes, cut_.side, cut_.tile_rows).count();
  const Value pays =
      (lists.head_step == 0) & (sizes.heads > 1) & (widen(tiles) * sizes.heads > reader.multiprocessors());
  const Value affordable = most_bytes / block_bytes_ / max(tiles, 1);
  steps_ = select(pays, min(ceil_div(sizes.rows(other(cut_.side)), cut_.block_rows), affordable), 0);
  start_ = reader.program.workspace(widen(tiles) * steps_ * block_bytes_);
  build_kernel(reader, lists, tiles);
}

BitsPlace MaskBits::place(const KernelContext& context, const Sequence& sequence, const Value& first_row,
                          const Value& step, const Value& partial) const {
  const TileNumbers numbers(context.variant, Sizes::in_kernel(context), cut_.side, cut_.tile_rows);
  const Value steps = context.builder.parameter("steps_with_bits", steps_);
  const Value block = numbers({sequence, 0}, ceil_div(first_row, cut_.tile_rows)) * steps + step;
  return {partial & within(step, steps), context.builder.parameter("mask_bits", start_) + block * block_bytes_};
}

void MaskBits::build_kernel(const KernelContext& reader, const ListStorage& lists, const Value& tiles) const {
  ir::Builder& builder =
      reader.program.add_kernel_before(reader.builder, reader.builder.name() + "_mask", cut_.tile_rows / square);
  builder.await_earlier();
  const KernelContext context{reader.program, builder, reader.variant, {}};
  // Enough thread blocks share the steps of each list to fill the device. They count as the list's heads.
  const Value sharers = min(steps_, max(blocks_per_multiprocessor * reader.multiprocessors() / max(tiles, 1), 1));
  const Value blocks_per_list = builder.parameter("blocks_per_list", sharers);
  order_work(Sequences(context), {cut_.side, cut_.tile_rows, sharers})([&](const WorkItem& item) {
    const Head head{item.head.sequence, 0};
    const Value first_row = first_row_of(context.variant, cut_.side, cut_.tile_rows, item);
    const Blocks blocks = listed_blocks(context, lists, head, first_row);
    const Value steps = min(blocks.count, builder.parameter("steps_with_bits", steps_));
    builder.repeat(ceil_div(max(steps - item.head.index, 0), blocks_per_list), [&](const Value& round) {
      const Value step = item.head.index + round * blocks_per_list;
      const Block block = blocks.at(step);
      const BitsPlace bits = place(context, head.sequence, first_row, step, block.partial.value_or(true));
      builder.when(bits.exists, [&] { store_bits(context, cut_, head, {first_row, block.first_row}, bits.address); });
    });
  });
}

}  // namespace attnjit::attention
