#include "tile/copy/shared_conversion.hpp"

#include <numeric>
#include <optional>

#include "support/arithmetic.hpp"

namespace attnjit::tile {
namespace {

using ir::matrix_size;

// Pairs of lanes write to the same rows of two matrices, in an order that has each matrix's rows in different banks.
Value row_in_square(const Value& pair, const Value& matrix) { return 2 * pair + ((pair / 4) ^ matrix); }

// Writes the transpose of a piece of 32 rows of 16 bytes, which a transposing ldmatrix has read into `pairs`.
void transpose_piece(ir::Builder& builder, const SharedTile& to, const Point& corner, const std::vector<Value>& pairs) {
  const Value lane = builder.lane();
  std::vector<Value> words;
  for (int n = 0; n < 4; ++n) {
    const Value odd = (lane / 16) ^ (n % 2);
    words.push_back(permute(pairs[n / 2 * 2], pairs[n / 2 * 2 + 1], odd * 0x1111 + 0x6420));
  }
  if (builder.target().has(ir::Feature::store_matrix)) {
    const Point row{row_in_square(lane % matrix_size, lane / matrix_size % 2), lane / square * square};
    return builder.store_matrix(to.address(row + corner), words, false);
  }
  for (int n = 0; n < 4; ++n) {
    builder.store_shared(to.address(Point{row_in_square(lane / 4, n % 2), lane % 4 * 4 + n / 2 * square} + corner),
                         {words[n]});
  }
}

void store_widened(ir::Builder& builder, const SharedTile& to, const Point& at, const std::vector<Value>& chunk,
                   DType dtype, const std::optional<Value>& factor) {
  const auto element = [&](int n) {
    const Value number = unpack(chunk[n / 4], n % 4, dtype);
    return factor ? number * *factor : number;
  };
  // Any byte's value is exact in bf16, so it is enough to take the upper half of each float.
  const bool truncates = !factor && to.dtype() == DType::bf16;
  const auto pair_of = [&](const Value& low, const Value& high) {
    return truncates ? permute(bit_cast(low, ir::Type::i32), bit_cast(high, ir::Type::i32), ir::high_halves)
                     : pack(low, high, to.dtype());
  };
  for (const int half : {0, matrix_size}) {
    std::vector<Value> pairs;
    for (int n = half; n < half + matrix_size; n += 2) pairs.push_back(pair_of(element(n), element(n + 1)));
    builder.store_shared(to.address(at + Offset{0, half}), pairs);
  }
}

}  // namespace

// Neighbouring lanes go down the rows, which the swizzle spreads over the banks in both tiles. A lane keeps to as
// few columns as it can, since each needs addresses of its own.
void widen(const Team& team, const SharedTile& to, const SharedTile& from, std::size_t chunks_ahead,
           const ChunkFactor& factor_at) {
  ir::Builder& builder = *team.builder;
  const Offset extent = from.extent();
  const int chunks = std::gcd(team.threads() / matrix_size, extent.column / ir::chunk_bytes);
  const int rows = std::gcd(team.threads() / chunks, extent.row);
  std::vector<Digit> digits{{rows, {1, 0}}, {chunks, {0, ir::chunk_bytes}}};
  // With 64 banks, the swizzle moves two chunks at a time, so a read must take both of them.
  if (builder.target().banks > 32 && rows % square == 0) {
    digits[0].count = square;
    digits.push_back({rows / square, {square, 0}});
  }
  const Point start = position_of(team.thread(), digits);
  builder.in_lanes(rows * chunks == team.threads() ? Value(true) : team.thread() < rows * chunks, [&] {
    std::vector<Point> places;
    for (int down = 0; down < extent.row; down += rows) {
      for (int across = 0; across < extent.column; across += chunks * ir::chunk_bytes)
        places.push_back(start + Offset{down, across});
    }
    // The reads are put ahead here, since the compiler won't move one past a write.
    std::vector<std::vector<Value>> read;
    std::vector<std::optional<Value>> factors;
    for (std::size_t n = 0; n < places.size(); ++n) {
      while (read.size() < std::min(n + chunks_ahead, places.size())) {
        const Point& place = places[read.size()];
        read.push_back(builder.load_shared(from.address(place), ir::Type::i32, ir::chunk_bytes));
        factors.push_back(factor_at ? std::optional(factor_at(place)) : std::nullopt);
      }
      store_widened(builder, to, places[n], read[n], from.dtype(), factors[n]);
      // LLVM would read all the chunks at once, and spill.
      if (builder.target().has(ir::Feature::scheduling)) builder.schedule_fence();
    }
  });
}

bool needs_transposing(const ir::TargetInfo& target, DType dtype) {
  return is_fp8(dtype) && target.has(ir::Feature::matrix_loads);
}

// ldmatrix transposes pairs of bytes, and a permutation then parts the even columns from the odd.
void transpose(const Team& team, const SharedTile& to, const SharedTile& from) {
  // Reading further ahead would need more registers than a producer warp has.
  constexpr std::size_t reads_ahead = 2;
  ir::Builder& builder = *team.builder;
  const int sharing = std::gcd(team.warps, from.extent().column / square);
  builder.when(sharing == team.warps ? Value(true) : team.warp < sharing, [&] {
    std::vector<Point> corners;
    for (int across = 0; across < from.extent().column; across += sharing * square) {
      for (int down = 0; down < from.extent().row; down += 2 * square)
        corners.push_back({down, team.warp * square + across});
    }
    std::vector<std::vector<Value>> pieces;
    for (std::size_t n = 0; n < corners.size(); ++n) {
      while (pieces.size() < std::min(n + reads_ahead, corners.size())) {
        pieces.push_back(builder.load_matrix(from.address(corners[pieces.size()] + Point{builder.lane(), 0}), 4, true));
      }
      transpose_piece(builder, to, corners[n].transposed(), pieces[n]);
    }
  });
}

}  // namespace attnjit::tile
