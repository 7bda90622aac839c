#include "tile/copy/scaled_load.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::tile {

void load_scaled(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                 const ChunkFactor& factor_at) {
  ir::Builder& builder = *team.builder;
  const int elements = ir::chunk_bytes / size_of(to.dtype());
  const int chunks_per_row = to.extent().column / elements;
  const int chunks = to.extent().row * chunks_per_row;
  builder.repeat(ceil_div(chunks, team.threads()), [&](const Value& pass) {
    const Value chunk = pass * team.threads() + team.thread();
    const Point at{chunk / chunks_per_row, chunk % chunks_per_row * elements};
    builder.in_lanes(chunk < chunks, [&] {
      const Point source{first_row + at.row, at.column};
      const std::vector<Value> words = load_run(builder, from, source, elements);
      const Value factor = factor_at(source);
      const auto element = [&](int n) { return unpack(words[n / 4], n % 4, from.dtype) * factor; };
      std::vector<Value> pairs;
      for (int n = 0; n < elements; n += 2) pairs.push_back(pack(element(n), element(n + 1), to.dtype()));
      builder.store_shared(to.address(at), pairs);
    });
  });
}

}  // namespace attnjit::tile
