#include "tile/copy/scaled_load.hpp"

#include "tile/copy/sweep.hpp"

namespace attnjit::tile {

void load_scaled(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                 const ChunkFactor& factor_at) {
  const int elements = ir::chunk_bytes / size_of(to.dtype());
  fill_chunks(team, to, [&](const Point& at) {
    const Point source{first_row + at.row, at.column};
    const std::vector<Value> words = load_run(*team.builder, from, source, elements);
    const Value factor = factor_at(source);
    const auto element = [&](int n) { return unpack(words[n / 4], n % 4, from.dtype) * factor; };
    std::vector<Value> pairs;
    for (int n = 0; n < elements; n += 2) pairs.push_back(pack(element(n), element(n + 1), to.dtype()));
    return pairs;
  });
}

}  // namespace attnjit::tile
