#include "tile/copy/row_products.hpp"

#include "support/arithmetic.hpp"
#include "tile/copy/sweep.hpp"

namespace attnjit::tile {
namespace {

using MatrixPair = std::array<GlobalMatrix, 2>;

// A lane has about this many chunks of each matrix in flight.
constexpr int chunks_in_flight = 4;

// Computes a lane's part of a row's product, over the chunk at `start` and one more chunk every `step` columns.
Value partial_product(ir::Builder& builder, const MatrixPair& matrices, const Point& start, int step, int columns) {
  const DType dtype = matrices[0].dtype;
  const int chunk_elements = matrices[0].chunk_elements();
  const auto element = [&](const std::vector<Value>& words, int n) {
    return dtype == DType::f32 ? words[n] : unpack(words[n / 2], n % 2, dtype);
  };
  Value product = 0.0F;
  for (int across = 0; across < columns; across += step) {
    const std::vector<Value> left = load_run(builder, matrices[0], start + Offset{0, across}, chunk_elements);
    const std::vector<Value> right = load_run(builder, matrices[1], start + Offset{0, across}, chunk_elements);
    for (int n = 0; n < chunk_elements; ++n) product = fma(element(left, n), element(right, n), product);
  }
  return product;
}

// Returns what `compute` makes of the matrices, which it gets in the widest pieces that both allow.
Value with_widest(ir::Builder& builder, const MatrixPair& matrices,
                  const std::function<Value(const MatrixPair&)>& compute) {
  constexpr int bytes = 8;
  if (matrices[0].is_aligned() && matrices[1].is_aligned()) return compute(matrices);
  const auto suits = [](const GlobalMatrix& each) {
    return each.is_aligned() ? true : each.found_piece_bytes >= bytes;
  };
  const Variable result(builder, ir::Type::f32);
  builder.when(
      suits(matrices[0]) & suits(matrices[1]),
      [&] { result.set(compute({matrices[0].in_pieces_of(bytes), matrices[1].in_pieces_of(bytes)})); },
      [&] { result.set(compute(matrices)); });
  return result;
}

}  // namespace

// A round has a few passes, and each of the lanes that share rows owns the row of a different one.
void for_row_products(const Team& team, const MatrixPair& matrices, const Value& first_row, Offset extent,
                      const std::function<void(const RowProduct&)>& use) {
  ir::Builder& builder = *team.builder;
  const int slab = SharedTile::slab_columns(extent.column, matrices[0].dtype);
  const Sweep sweep(team, slab, matrices[0].chunk_elements());
  const int passes = std::min({ceil_div(chunks_in_flight * slab, extent.column),
                               ceil_div(extent.row, sweep.rows_per_pass), sweep.lanes_per_row});
  const int rows = passes * sweep.rows_per_pass;
  const Value own_pass = builder.lane() % sweep.lanes_per_row;
  builder.repeat(ceil_div(extent.row, rows), [&](const Value& round) {
    const Value top = sweep.start.row + round * rows;
    const auto compute = [&](const MatrixPair& suited) {
      std::vector<Value> parts(passes);
      for (int pass = 0; pass < passes; ++pass) {
        const Point start{first_row + top + pass * sweep.rows_per_pass, sweep.start.column};
        parts[pass] = partial_product(builder, suited, start, slab, extent.column);
      }
      Value own = 0.0F;
      for (int pass = 0; pass < passes; ++pass)
        own = select(own_pass == pass, over_lanes(builder, parts[pass], sweep.lanes_per_row - 1), own);
      return own;
    };
    const Value row = top + own_pass * sweep.rows_per_pass;
    use({row, (own_pass < passes) & (row < extent.row), [&] { return with_widest(builder, matrices, compute); }});
  });
}

std::vector<Value> row_products(const RegisterTile& like, const MatrixPair& matrices, const Value& first_row,
                                int columns) {
  ir::Builder& builder = *like.team().builder;
  const int chunk_elements = matrices[0].chunk_elements();
  std::vector<Value> products;
  for (const Line& line : like.lines(Axis::row)) {
    const Point start{first_row + line.index, builder.lane() % 4 * chunk_elements};
    products.push_back(partial_product(builder, matrices, start, 4 * chunk_elements, columns));
  }
  for (Value& product : products) product = like.across_lanes(Axis::row, product, ir::add);
  return products;
}

}  // namespace attnjit::tile
