#include <utility>

#include "tile/copy/global_copy.hpp"

namespace attnjit::tile {
namespace {

// Four lanes each start with a quarter of four chunks, and exchange words until each holds one whole chunk.
void gather_chunks(ir::Builder& builder, std::vector<Value>& words) {
  for (const int bit : {1, 2}) {
    const Value upper = (builder.lane() & bit) != 0;
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      Value& first = words[low];
      Value& second = words[low | bit];
      const Value received = builder.shuffle_xor(select(upper, first, second), bit);
      first = select(upper, received, first);
      second = select(upper, second, received);
    }
  }
}

void store_chunks(const RegisterTile& from, int row, const Value& address, const GlobalMatrix& to,
                  const Value& exists) {
  ir::Builder& builder = *from.team().builder;
  const int chunk_elements = to.chunk_elements();
  const Value first = from.warp_origin().column + builder.lane() % 4 * chunk_elements;
  const Value start = address + first * to.column_stride;
  for (const int column : from.layout().offsets(Axis::column, 4 * chunk_elements)) {
    std::vector<Value> words(4);
    for (int n = 0; n < 4; ++n) words[n] = from.at({row, column + n * chunk_elements});
    gather_chunks(builder, words);
    builder.store_global(start + column * to.column_stride, words, ir::chunk_bytes,
                         exists & to.has_column(first + column));
  }
}

// Stores a lane's elements of one row in pairs if the matrix is aligned, and otherwise one at a time.
void store_elements(const RegisterTile& from, int row, const Value& address, const GlobalMatrix& to,
                    const Value& exists) {
  const int count = to.is_aligned() ? 2 : 1;
  const int bytes = count * size_of(to.dtype);
  ir::Builder& builder = *from.team().builder;
  // A branch for each row keeps ptxas from working out the whole tile's addresses at once.
  builder.in_lanes(exists, [&] {
    Value place = address + from.origin().column * to.column_stride;
    int previous = 0;
    for (const int column : from.layout().offsets(Axis::column, count)) {
      place = place + (column - std::exchange(previous, column)) * to.column_stride;
      std::vector<Value> words{from.at({row, column})};
      if (bytes == 2) words[0] = words[0] >> column % 2 * 16;
      if (bytes == 8) words.push_back(from.at({row, column + 1}));
      builder.store_global(place, words, bytes, to.has_column(from.origin().column + column));
    }
  });
}

}  // namespace

void store(const GlobalMatrix& to, const Value& first_row, const RegisterTile& from) {
  const Value row = first_row + from.origin().row;
  constexpr Digit pairs_in_four_lanes{4, {0, 2}};
  const bool whole_chunks = to.is_aligned() && to.dtype != DType::f32 &&
                            from.layout().lanes.front() == pairs_in_four_lanes &&
                            from.layout().offsets(Axis::column, to.chunk_elements()).size() % 4 == 0;
  for (const int down : from.layout().offsets(Axis::row)) {
    const Value address = to.row_address(row, down);
    (whole_chunks ? store_chunks : store_elements)(from, down, address, to, to.has_row(row + down));
  }
}

}  // namespace attnjit::tile
