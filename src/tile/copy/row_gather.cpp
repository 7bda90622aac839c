#include "tile/copy/row_gather.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::tile {
namespace {

// A row that doesn't exist gets this address, and no real one is negative.
constexpr std::int64_t nowhere = -(std::int64_t{1} << 32);

Value exists(const Value& address) { return narrow(address >> 32) >= 0; }

}  // namespace

RowGather::RowGather(ir::Builder& builder, GlobalMatrix from, const Value& first_row, int rows)
    : builder_(builder), from_(std::move(from)) {
  const Value row = first_row + builder.lane();
  for (int down = 0; down < rows; down += builder.target().lanes)
    addresses_.emplace_back(builder, select(from_.has_row(row + down), from_.row_address(row, down), nowhere));
}

// The groups are copied in a loop, since unrolled copies would make the compiler keep all their addresses at once.
void RowGather::start(const SharedTile& to, const Value& needed_rows, const Value& first_column) const {
  const int lanes = builder_.target().lanes;
  builder_.repeat(ceil_div(max(min(needed_rows, to.extent().row), 0), lanes), [&](const Value& group) {
    copy_group(to, group * lanes, first_column);
    for (std::size_t n = 1; n < addresses_.size(); ++n) addresses_[n - 1].set(addresses_[n]);
  });
}

// Neighbouring lanes copy neighbouring chunks of a slab's row, whose address they get from the lane that looked it up.
void RowGather::copy_group(const SharedTile& to, const Value& top, const Value& first_column) const {
  const int lanes = builder_.target().lanes;
  const int element_bytes = size_of(from_.dtype);
  const int lanes_per_row = to.slab_columns() / from_.chunk_elements();
  const int rows_per_pass = lanes / lanes_per_row;
  const Point start =
      position_of(builder_.lane(), {{lanes_per_row, {0, from_.chunk_elements()}}, {rows_per_pass, {1, 0}}});
  const SharedTile group = to.rows(top, lanes);
  for (int down = 0; down < lanes; down += rows_per_pass) {
    const Value row = builder_.shuffle(addresses_[0], start.row + down);

    const Value source = row + (first_column + start.column) * element_bytes;
    const bool always_inside = to.extent().row % lanes == 0 || down < to.extent().row % lanes;
    builder_.when(always_inside ? Value(true) : top + down < to.extent().row, [&] {
      for (int across = 0; across < to.extent().column; across += to.slab_columns()) {
        builder_.copy_async(group.address(start + Offset{down, across}), source + across * element_bytes,
                            exists(row) & from_.has_column(first_column + start.column + across), from_.evict_first);
      }
    });
  }
}

}  // namespace attnjit::tile
