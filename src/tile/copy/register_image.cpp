#include "tile/copy/register_image.hpp"

#include <algorithm>
#include <limits>

namespace attnjit::tile {
namespace {

constexpr int widest = 4;

// A run is the registers of one thread that lie together in an image. In global memory it is as long as one atomic
// instruction can add.
int global_run(const RegisterTile& tile) {
  return tile.team().builder->target().has(ir::Feature::vector_atomics) ? widest : 1;
}

// Calls visit(byte offset, first register) for each run of a thread's registers that lie together.
template <class Visit>
void for_runs(const RegisterTile& tile, int run, const Value& thread, Visit visit) {
  const Value start = thread * (4 * run);
  for (int first = 0; first < std::ssize(tile.registers()); first += run)
    visit(start + first * 4 * tile.team().threads(), first);
}

template <class Store>
void store_runs(const RegisterTile& from, int run, const Value& thread, Store store) {
  for_runs(from, run, thread, [&](const Value& offset, int first) {
    store(*from.team().builder, offset,
          std::vector<Value>(from.registers().begin() + first, from.registers().begin() + first + run));
  });
}

template <class Load>
std::vector<Value> load_runs(const RegisterTile& like, int run, Load load) {
  std::vector<Value> values;
  for_runs(like, run, like.team().thread(), [&](const Value& offset, int) {
    std::ranges::copy(load(*like.team().builder, offset, 4 * run), std::back_inserter(values));
  });
  return values;
}

// Calls visit(address, registers) for each run of a lane's share of each row that has an image.
template <class Visit>
void for_row_runs(const RegisterTile& tile, const std::vector<RowPlace>& places, Visit visit) {
  const int run = global_run(tile);
  const Value lane_in_row = tile.origin().column / tile.layout().run();
  const std::vector<Line> lines = tile.lines(Axis::row);
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Line& line = lines[n];
    const int count = static_cast<int>(line.elements.size());
    const int lanes = tile.layout().extent.column / count;
    tile.team().builder->in_lanes(places[n].exists, [&] {
      for (int first = 0; first < count; first += run)
        visit(places[n].address + (lane_in_row * run + first * lanes) * 4,
              std::span(line.elements).subspan(first, run));
    });
  }
}

// Returns `base + offset` in the form that an AMD instruction takes: a scalar address, 32 bits for each lane, and a
// small constant. An address's top bit is always 0, but LLVM doesn't know that. So clearing it keeps the three parts
// apart, and using it keeps the lanes' part from being widened outside a loop, into two registers that backward can't
// spare.
Value from_scalar_base(const Value& base, const Value& offset) {
  constexpr int reach = 4096;
  const auto [of_lane, constant] = ir::split_constant(offset);
  const Value scalar = (base + constant / reach * reach) & std::numeric_limits<std::int64_t>::max();
  return scalar + ((of_lane & 0xffff) ^ narrow(base >> 63)) + constant % reach;
}

}  // namespace

void store_registers(const ir::SharedAddress& to, const RegisterTile& from) {
  store_runs(from, widest, from.team().thread(), [&](ir::Builder& builder, const Value& offset, const auto& words) {
    builder.store_shared(to + offset, words);
  });
}

void store_registers(const Value& to, const RegisterTile& from) {
  store_runs(from, global_run(from), from.team().thread(),
             [&](ir::Builder& builder, const Value& offset, const auto& words) {
               builder.store_global(to + offset, words, 4 * global_run(from));
             });
}

std::vector<Value> load_registers(const RegisterTile& like, const ir::SharedAddress& from) {
  return load_runs(like, widest, [&](ir::Builder& builder, const Value& offset, int bytes) {
    return builder.load_shared(from + offset, ir::Type::f32, bytes);
  });
}

std::vector<Value> load_registers(const RegisterTile& like, const Value& from, const Value& condition) {
  return load_runs(like, global_run(like), [&](ir::Builder& builder, const Value& offset, int bytes) {
    return builder.load_global(from + offset, like.registers()[0].operand().type, bytes, condition);
  });
}

void add_registers_atomically(const Value& to, const RegisterTile& from) {
  const bool on_amd = from.team().builder->target().vendor == ir::Vendor::amd;
  store_runs(from, global_run(from), from.team().thread(),
             [&](ir::Builder& builder, const Value& offset, const auto& words) {
               builder.atomic_add(on_amd ? from_scalar_base(to, offset) : to + offset, words, from.dtype());
             });
}

void add_rows_atomically(const std::vector<RowPlace>& to, const RegisterTile& from) {
  for_row_runs(from, to, [&](const Value& address, std::span<const Variable> run) {
    from.team().builder->atomic_add(address, {run.begin(), run.end()});
  });
}

void add_loaded_rows(const RegisterTile& to, const std::vector<RowPlace>& from) {
  for_row_runs(to, from, [&](const Value& address, std::span<const Variable> run) {
    const std::vector<Value> loaded = to.team().builder->load_global(address, ir::Type::f32, 4 * global_run(to));
    for (std::size_t n = 0; n < run.size(); ++n) run[n].set(run[n] + loaded[n]);
  });
}

}  // namespace attnjit::tile
