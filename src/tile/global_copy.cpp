#include "tile/global_copy.hpp"

namespace attnjit::tile {
namespace {

constexpr int element_bytes = SharedTile::element_bytes;
constexpr int chunk_elements = ir::chunk_bytes / element_bytes;

// Neighbouring threads take neighbouring chunks of a slab's row; the team passes down the tile.
struct Sweep {
  Sweep(const Team& team, int slab_columns)
      : rows_per_pass(team.threads() * chunk_elements / slab_columns),
        start(position_of(team.thread(),
                          {{slab_columns / chunk_elements, {0, chunk_elements}}, {rows_per_pass, {1, 0}}})) {}

  int rows_per_pass;
  Point start;
};

// Without cp.async the chunk goes through registers, and has arrived when this returns.
void start_chunk(ir::Builder& builder, const ir::SharedAddress& to, const Value& from, const Value& exists) {
  if (builder.target().has(ir::Feature::warp_matrix)) return builder.copy_async(to, from, exists);
  builder.store_shared(to, builder.load_global(from, ir::Type::i32, ir::chunk_bytes, exists));
}

void load_chunks(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                 bool checked) {
  ir::Builder& builder = *team.builder;
  const Sweep sweep(team, to.slab_columns());
  const Offset extent = to.extent();
  const Value row = first_row + sweep.start.row;
  for (int down = 0; down < extent.row; down += sweep.rows_per_pass) {
    const Value in_tile = down + sweep.rows_per_pass <= extent.row ? Value(true) : sweep.start.row + down < extent.row;
    builder.in_lanes(in_tile, [&] {
      const Value source = from.row_address(row, down) + sweep.start.column * element_bytes;
      const Value exists = checked ? within(row + down, from.rows) : true;
      for (int across = 0; across < extent.column; across += to.slab_columns()) {
        start_chunk(builder, to.address(sweep.start + Offset{down, across}), source + across * element_bytes, exists);
      }
    });
  }
}

std::vector<Value> load_chunk(ir::Builder& builder, const GlobalMatrix& from, const Point& at) {
  const Value exists = within(at.row, from.rows);
  Value source = from.row_address(at.row, 0) + at.column * from.column_stride;
  if (from.is_aligned()) return builder.load_global(source, ir::Type::i32, ir::chunk_bytes, exists);
  std::vector<Value> words(chunk_elements / 2, 0);
  for (int n = 0; n < chunk_elements; ++n, source = source + from.column_stride) {
    words[n / 2] = words[n / 2] | builder.load_global(source, ir::Type::i32, element_bytes, exists)[0] << n % 2 * 16;
  }
  return words;
}

void load_elements(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row) {
  ir::Builder& builder = *team.builder;
  const int chunks_per_row = to.extent().column / chunk_elements;
  const int chunks = to.extent().row * chunks_per_row;
  builder.repeat((chunks + team.threads() - 1) / team.threads(), [&](const Value& pass) {
    const Value chunk = pass * team.threads() + team.thread();
    const Point at{chunk / chunks_per_row, chunk % chunks_per_row * chunk_elements};
    builder.in_lanes(chunk < chunks, [&] {
      builder.store_shared(to.address(at), load_chunk(builder, from, {first_row + at.row, at.column}));
    });
  });
}

// Four lanes each hold a quarter of four chunks. Afterwards each holds one whole chunk.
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

void store_chunks(const RegisterTile& from, int row, const Value& address, const Value& exists) {
  ir::Builder& builder = *from.team().builder;
  const Value start = address + (from.warp_origin().column + builder.lane() % 4 * chunk_elements) * element_bytes;
  for (const int column : from.layout().offsets(Axis::column, 4 * chunk_elements)) {
    std::vector<Value> words(4);
    for (int n = 0; n < 4; ++n) words[n] = from.at({row, column + n * chunk_elements});
    gather_chunks(builder, words);
    builder.store_global(start + column * element_bytes, words, ir::chunk_bytes, exists);
  }
}

// In pairs where the matrix is aligned, and else one at a time.
void store_elements(const RegisterTile& from, int row, const Value& address, const GlobalMatrix& to,
                    const Value& exists) {
  const int count = to.is_aligned() ? 2 : 1;
  ir::Builder& builder = *from.team().builder;
  // A branch for each row keeps ptxas from working out the whole tile's addresses at once.
  builder.in_lanes(exists, [&] {
    Value place = address + from.origin().column * to.column_stride;
    int previous = 0;
    for (const int column : from.layout().offsets(Axis::column, count)) {
      place = place + (column - std::exchange(previous, column)) * to.column_stride;
      builder.store_global(place, {from.at({row, column}) >> column % 2 * 16}, count * element_bytes);
    }
  });
}

}  // namespace

void start_load(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row) {
  if (!from.is_aligned()) return load_elements(team, to, from, first_row);
  team.builder->when((first_row >= 0) & (first_row + to.extent().row <= from.rows),
                     [&] { load_chunks(team, to, from, first_row, false); },
                     [&] { load_chunks(team, to, from, first_row, true); });
}

void start_load(const Team& team, const ir::SharedAddress& to, const Value& from, int bytes) {
  for (int done = 0; done < bytes; done += team.threads() * ir::chunk_bytes) {
    const Value offset = team.thread() * ir::chunk_bytes + done;
    team.builder->in_lanes(offset < bytes, [&] { start_chunk(*team.builder, to + offset, from + offset, true); });
  }
}

void store(const GlobalMatrix& to, const Value& first_row, const RegisterTile& from) {
  const Value row = first_row + from.origin().row;
  const bool whole_chunks = to.is_aligned() && from.layout().lanes == ir::warp_mma().c.lanes &&
                            from.layout().offsets(Axis::column, chunk_elements).size() % 4 == 0;
  for (const int down : from.layout().offsets(Axis::row)) {
    const Value address = to.row_address(row, down);
    const Value exists = within(row + down, to.rows);
    whole_chunks ? store_chunks(from, down, address, exists) : store_elements(from, down, address, to, exists);
  }
}

void row_dot_products(const Team& team, const std::array<GlobalMatrix, 2>& matrices, DType dtype,
                      const Value& first_row, Offset extent,
                      const std::function<void(const Value&, const Value&)>& use) {
  ir::Builder& builder = *team.builder;
  const int slab = SharedTile::slab_columns(extent.column);
  const Sweep sweep(team, slab);
  builder.repeat((extent.row + sweep.rows_per_pass - 1) / sweep.rows_per_pass, [&](const Value& pass) {
    const Value row = sweep.start.row + pass * sweep.rows_per_pass;
    Value product = 0.0F;
    for (int across = 0; across < extent.column; across += slab) {
      const Point at{first_row + row, sweep.start.column + across};
      const std::vector<Value> left = load_chunk(builder, matrices[0], at);
      const std::vector<Value> right = load_chunk(builder, matrices[1], at);
      for (int n = 0; n < chunk_elements; ++n) {
        product = fma(unpack(left[n / 2], n % 2, dtype), unpack(right[n / 2], n % 2, dtype), product);
      }
    }
    for (int bit = 1; bit < slab / chunk_elements; bit *= 2) product = product + builder.shuffle_xor(product, bit);
    builder.in_lanes((sweep.start.column == 0) & (row < extent.row), [&] { use(row, product); });
  });
}

}  // namespace attnjit::tile
