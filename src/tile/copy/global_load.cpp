#include "tile/copy/global_copy.hpp"
#include "tile/copy/sweep.hpp"

namespace attnjit::tile {
namespace {

// Fills a tile with warp loads. Each puts a warp's bytes side by side in shared memory, where they make a few rows of
// one slab, so the swizzle has to be applied to the addresses that the lanes read.
void load_row_groups(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                     bool checked) {
  ir::Builder& builder = *team.builder;
  const Offset extent = to.extent();
  const int slab = to.slab_columns();
  const int element_bytes = size_of(from.dtype);
  const bool wide = builder.target().has(ir::Feature::wide_warp_loads) && slab * element_bytes > 2 * ir::chunk_bytes;
  const int lane_elements = (wide ? ir::chunk_bytes : 4) / element_bytes;
  const int rows = builder.target().lanes * lane_elements / slab;
  // The mask lets LLVM see that this number has only 24 bits. A product of full 32-bit numbers would tie up a pair of
  // registers.
  const Value row_chunks = narrow(from.row_stride.value_or(0) & GlobalMatrix::max_row_stride) / ir::chunk_bytes;
  const int row_warps = std::gcd(team.warps, extent.row / rows);
  const int slab_warps = std::gcd(team.warps / row_warps, extent.column / slab);
  const Point origin = position_of(team.warp, {{row_warps, {rows, 0}}, {slab_warps, {0, slab}}});
  const Point lane = position_of(builder.lane(), {{slab / lane_elements, {0, lane_elements}}, {rows, {1, 0}}});
  builder.when(row_warps * slab_warps == team.warps ? Value(true) : team.warp < row_warps * slab_warps, [&] {
    for (int down = 0; down < extent.row; down += row_warps * rows) {
      const Value row = origin.row + lane.row + down;
      const Value column = to.column_stored_at({row, lane.column});
      const Value offset = lane.row * row_chunks * ir::chunk_bytes + column * element_bytes;
      const Value exists = checked ? within(first_row + row, from.rows) : true;
      for (int across = 0; across < extent.column; across += slab_warps * slab) {
        builder.load_to_shared(
            to.unswizzled_address(origin + Offset{down, across}),
            from.row_address(first_row + origin.row, down) + (origin.column + across) * element_bytes, offset,
            lane_elements * element_bytes, exists & from.has_column(origin.column + column + across));
      }
    }
  });
}

// Returns a matrix whose row addresses, from `first_row` on, are already looked up for `load_chunks`. The lanes that
// share rows each look up the row of a different pass, and exchange the addresses by shuffles.
GlobalMatrix looked_up(const Team& team, const SharedTile& to, GlobalMatrix from, const Value& first_row) {
  ir::Builder& builder = *team.builder;
  const Sweep sweep(team, to.slab_columns(), from.chunk_elements());
  const Value place = builder.lane() % sweep.lanes_per_row;
  std::vector<Value> addresses;
  Value found;
  for (int pass = 0; pass * sweep.rows_per_pass < to.extent().row; ++pass) {
    if (pass % sweep.lanes_per_row == 0)
      found = from.row_address(first_row + sweep.start.row + place * sweep.rows_per_pass, pass * sweep.rows_per_pass);
    addresses.push_back(builder.shuffle(found, builder.lane() - place + pass % sweep.lanes_per_row));
  }
  from.row_address = [addresses, step = sweep.rows_per_pass](const Value&, int down) { return addresses[down / step]; };
  return from;
}

void load_chunks(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                 bool checked) {
  ir::Builder& builder = *team.builder;
  const int element_bytes = size_of(from.dtype);
  const Sweep sweep(team, to.slab_columns(), from.piece_elements());
  const Offset extent = to.extent();
  const Value row = first_row + sweep.start.row;

  for (int down = 0; down < extent.row; down += sweep.rows_per_pass) {
    const Value in_tile = down + sweep.rows_per_pass <= extent.row ? Value(true) : sweep.start.row + down < extent.row;
    builder.in_lanes(in_tile, [&] {
      const Value source = from.row_address(row, down) + sweep.start.column * element_bytes;
      const Value exists = checked ? from.has_row(row + down) : true;
      for (int across = 0; across < extent.column; across += to.slab_columns()) {
        builder.copy_async(to.address(sweep.start + Offset{down, across}), source + across * element_bytes,
                           exists & from.has_column(sweep.start.column + across), from.evict_first, from.piece_bytes);
      }
    });
  }
}

// Rows that the team's last pass only partly fills are stored at once, as are all of them if nothing holds them. If
// they would take too many registers, only the last ones are held.
void load_through_registers(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                            HeldChunks* held) {
  ir::Builder& builder = *team.builder;
  const int element_bytes = size_of(from.dtype);
  const Sweep sweep(team, to.slab_columns(), from.chunk_elements());
  const Offset extent = to.extent();
  const Value row = first_row + sweep.start.row;
  constexpr int most_held_bytes = 64;
  for (int down = 0; down < extent.row; down += sweep.rows_per_pass) {
    const bool whole = down + sweep.rows_per_pass <= extent.row;
    const int bytes_left = SharedTile::bytes({extent.row - down, extent.column}, to.dtype()) / team.threads();
    const bool holds = held != nullptr && whole && bytes_left <= most_held_bytes;
    builder.in_lanes(whole ? Value(true) : sweep.start.row + down < extent.row, [&] {
      const Value source = from.row_address(row, down) + sweep.start.column * element_bytes;
      for (int across = 0; across < extent.column; across += to.slab_columns()) {
        const Value exists = from.has_row(row + down) & from.has_column(sweep.start.column + across);
        const auto words = builder.load_global(source + across * element_bytes, ir::Type::i32, ir::chunk_bytes, exists);
        const ir::SharedAddress place = to.address(sweep.start + Offset{down, across});
        holds ? held->hold(place, words) : builder.store_shared(place, words);
      }
    });
  }
}

// Small pieces take many copies. Unrolled, they would make the compiler keep all their addresses at once.
void load_pieces(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row) {
  const int rows = std::gcd(to.extent().row, std::max(from.piece_bytes * team.warps, square));
  team.builder->repeat(to.extent().row / rows, [&](const Value& group) {
    load_chunks(team, to.rows(group * rows, rows), from, first_row + group * rows, true);
  });
}

void load_elements(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row) {
  fill_chunks(team, to, [&](const Point& at) {
    return load_run(*team.builder, from, {first_row + at.row, at.column}, from.chunk_elements());
  });
}

void load_unaligned(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row) {
  ir::Builder& builder = *team.builder;
  const Value found = builder.target().has(ir::Feature::async_copies) ? from.found_piece_bytes : 0;
  const auto in_pieces_or = [&](int bytes, const ir::Body& otherwise) {
    builder.when(found == bytes, [&] { load_pieces(team, to, from.in_pieces_of(bytes), first_row); }, otherwise);
  };
  in_pieces_or(8, [&] { in_pieces_or(4, [&] { load_elements(team, to, from, first_row); }); });
}

}  // namespace

GlobalMatrix GlobalMatrix::from_column(const Value& first) const {
  GlobalMatrix rest = *this;
  rest.row_address = [whole = row_address, skipped = first * column_stride](const Value& row, int further) {
    return whole(row, further) + skipped;
  };
  if (columns) rest.columns = *columns - first;
  return rest;
}

GlobalMatrix GlobalMatrix::in_pieces_of(int bytes) const {
  GlobalMatrix view = *this;
  if (is_contiguous()) return view;
  view.column_stride = std::int64_t{size_of(dtype)};
  view.piece_bytes = bytes;
  return view;
}

std::vector<Value> load_run(ir::Builder& builder, const GlobalMatrix& from, const Point& at, int elements) {
  const int element_bytes = size_of(from.dtype);
  const int together = std::min(elements, from.piece_elements());
  const ir::Type type = from.dtype == DType::f32 ? ir::Type::f32 : ir::Type::i32;
  Value source = from.row_address(at.row, 0) + at.column * from.column_stride;
  std::vector<Value> words;
  for (int n = 0; n < elements; n += together, source = source + together * from.column_stride) {
    const Value exists = from.has_row(at.row) & from.has_column(at.column + n);
    append_bytes(words, n * element_bytes, builder.load_global(source, type, together * element_bytes, exists));
  }
  return words;
}

void start_load(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                HeldChunks* held) {
  const bool by_warp = team.builder->target().has(ir::Feature::warp_loads);
  if (!from.is_aligned() || (by_warp && !from.row_stride)) return load_unaligned(team, to, from, first_row);
  const GlobalMatrix rows = from.row_stride ? from : looked_up(team, to, from, first_row);
  if (team.builder->target().loads_through_registers()) return load_through_registers(team, to, rows, first_row, held);
  const auto load = by_warp ? load_row_groups : load_chunks;
  team.builder->when(
      Value(!from.exists) & (first_row >= 0) & (first_row + to.extent().row <= from.rows),
      [&] { load(team, to, rows, first_row, false); }, [&] { load(team, to, rows, first_row, true); });
}

void start_load(const Team& team, const ir::SharedAddress& to, const Value& from, int bytes) {
  ir::Builder& builder = *team.builder;
  const bool by_warp = builder.target().has(ir::Feature::warp_loads);
  const int lane_bytes = by_warp ? 4 : ir::chunk_bytes;
  const int warp_bytes = builder.target().lanes * lane_bytes;
  for (int done = 0; done < bytes; done += team.threads() * lane_bytes) {
    const Value offset = team.thread() * lane_bytes + done;
    if (!by_warp) {
      builder.in_lanes(offset < bytes, [&] {
        if (!builder.target().loads_through_registers()) return builder.copy_async(to + offset, from + offset);
        builder.store_shared(to + offset, builder.load_global(from + offset, ir::Type::i32, lane_bytes));
      });
      continue;
    }
    // An address that the whole warp shares sits in scalar registers, and so takes no register from a lane.
    const Value first = team.warp * warp_bytes + done;
    builder.in_lanes(bytes % warp_bytes == 0 ? first < bytes : offset < bytes, [&] {
      builder.load_to_shared(to + first, from + first, builder.lane() * lane_bytes, lane_bytes);
    });
  }
}

void prefetch(const Team& team, Offset extent, const GlobalMatrix& from, const Value& first_row) {
  constexpr int line_bytes = 128;
  const int element_bytes = size_of(from.dtype);
  for (int down = 0; down < extent.row; down += team.threads()) {
    const Value row = first_row + team.thread();
    const Value address = from.row_address(row, down);
    const Value wanted = (team.thread() + down < extent.row) & from.has_row(row + down);
    for (int across = 0; across < extent.column; across += line_bytes / element_bytes)
      team.builder->prefetch(address + across * element_bytes, wanted & from.has_column(across));
  }
}

void load(const RegisterTile& to, const GlobalMatrix& from, const Value& first_row) {
  const Layout& layout = to.layout();
  const int run = layout.run();
  for (std::size_t n = 0; n < layout.elements.size(); n += run) {
    const std::vector<Value> words =
        load_run(*to.team().builder, from, to.origin() + Point{first_row, 0} + layout.elements[n], run);
    for (std::size_t word = 0; word < words.size(); ++word)
      to.registers()[n * size_of(to.dtype()) / 4 + word].set(words[word]);
  }
}

}  // namespace attnjit::tile
