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

void store_chunks(const RegisterTile& from, int row, const Value& address, const GlobalMatrix& to, const Value& exists,
                  int columns) {
  ir::Builder& builder = *from.team().builder;
  const int chunk_elements = to.chunk_elements();
  const Value first = from.warp_origin().column + builder.lane() % 4 * chunk_elements;
  const Value start = address + first * to.column_stride;
  for (int column = 0; column < columns; column += 4 * chunk_elements) {
    std::vector<Value> words(4);
    for (int n = 0; n < 4; ++n) words[n] = from.at({row, column + n * chunk_elements});
    gather_chunks(builder, words);
    builder.store_global(start + column * to.column_stride, words, ir::chunk_bytes,
                         exists & to.has_column(first + column));
  }
}

// Stores a lane's elements of one row from `first_column` on, in pairs if the matrix allows that.
void store_elements(const RegisterTile& from, int row, const Value& address, const GlobalMatrix& to,
                    const Value& exists, int first_column) {
  const int count = std::min(to.piece_elements(), 2);
  const int bytes = count * size_of(to.dtype);
  ir::Builder& builder = *from.team().builder;
  // A branch for each row keeps ptxas from working out the whole tile's addresses at once.
  builder.in_lanes(exists, [&] {
    Value place = address + from.origin().column * to.column_stride;
    int previous = 0;
    for (const int column : from.layout().offsets(Axis::column, count)) {
      if (column < first_column) continue;
      place = place + (column - std::exchange(previous, column)) * to.column_stride;
      std::vector<Value> words{from.at({row, column})};
      if (bytes == 2) words[0] = words[0] >> column % 2 * 16;
      if (bytes == 8) words.push_back(from.at({row, column + 1}));
      builder.store_global(place, words, bytes, to.has_column(from.origin().column + column));
    }
  });
}

void store_own_row(const RegisterTile& from, const Value& address, const GlobalMatrix& to, const Value& exists) {
  constexpr int chunk_words = ir::chunk_bytes / 4;
  for (int word = 0; word < std::ssize(from.registers()); word += chunk_words) {
    const auto first = from.registers().begin() + word;
    from.team().builder->store_global(address + 4 * word, {first, first + chunk_words}, ir::chunk_bytes,
                                      exists & to.has_column(4 * word / size_of(to.dtype)));
  }
}

void store_rows(const GlobalMatrix& to, const Value& first_row, const RegisterTile& from) {
  const Value row = first_row + from.origin().row;
  if (to.is_aligned() && from.layout().has_whole_rows())
    return store_own_row(from, to.row_address(row, 0), to, to.has_row(row));
  constexpr Digit pairs_in_four_lanes{4, {0, 2}};
  const bool has_chunks =
      to.is_aligned() && to.dtype != DType::f32 && from.layout().lanes.front() == pairs_in_four_lanes;
  const int columns = from.layout().offsets(Axis::column, square).back() + square;
  const int in_chunks = has_chunks ? columns - columns % (4 * to.chunk_elements()) : 0;
  for (const int down : from.layout().offsets(Axis::row)) {
    const Value address = to.row_address(row, down);
    if (in_chunks > 0) store_chunks(from, down, address, to, to.has_row(row + down), in_chunks);
    if (in_chunks < columns) store_elements(from, down, address, to, to.has_row(row + down), in_chunks);
  }
}

}  // namespace

void store(const GlobalMatrix& to, const Value& first_row, const RegisterTile& from) {
  const int pair_bytes = 2 * size_of(to.dtype);
  from.team().builder->when(
      to.is_contiguous() ? false : to.found_piece_bytes >= pair_bytes,
      [&] { store_rows(to.in_pieces_of(pair_bytes), first_row, from); }, [&] { store_rows(to, first_row, from); });
}

}  // namespace attnjit::tile
