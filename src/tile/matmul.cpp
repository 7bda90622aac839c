#include "tile/matmul.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "tile/shared_copy.hpp"

namespace attnjit::tile {
namespace {

struct Product {
  const RegisterTile& result;
  const LeftOperand& left;
  const SharedTile& right;
  bool accumulate;

  ir::Builder& builder() const { return *result.team().builder; }
  const SharedTile* left_in_shared() const { return std::get_if<SharedTile>(&left); }
  std::vector<int> rows() const { return result.layout().offsets(Axis::row, square); }

  std::vector<Value> left_registers(Offset corner) const {
    const std::vector<Variable> registers = square_registers(std::get<RegisterTile>(left), corner);
    return {registers.begin(), registers.end()};
  }
};

void multiply_fragments(const Product& product, Offset corner, std::span<const Value> left,
                        std::span<const Value> right, bool add) {
  ir::Builder& builder = product.builder();
  const std::vector<Offset>& elements = product.result.team().instruction().c.elements;
  std::vector<Value> sums;
  sums.reserve(elements.size());
  for (const Offset element : elements) sums.push_back(add ? product.result.at(corner + element).get() : 0.0F);
  const DType dtype = product.right.dtype();
  sums = builder.target().has(ir::Feature::mfma) ? builder.mfma(dtype, right, left, sums)
                                                 : builder.mma(dtype, left, right, sums);
  for (std::size_t n = 0; n < sums.size(); ++n) product.result.at(corner + elements[n]).set(sums[n]);
}

// The squares from `k` to `end`, which one instruction takes at once.
void multiply_slice(const Product& product, int k, int end) {
  const Point origin = product.result.warp_origin();
  const auto gather = [&](auto load) {
    std::vector<Value> words;
    for (int at = k; at < end; at += square) std::ranges::copy(load(at), std::back_inserter(words));
    return words;
  };
  const std::vector<int> rows = product.rows();
  const SharedTile* shared = product.left_in_shared();
  std::vector<std::vector<Value>> left;
  left.reserve(rows.size());
  for (const int row : rows) {
    left.push_back(gather([&](int at) {
      return shared != nullptr ? load_square(product.builder(), *shared, {origin.row + row, at}, Side::left)
                               : product.left_registers({row, at});
    }));
  }
  const int width = product.result.team().instruction().n;
  for (const int column : product.result.layout().offsets(Axis::column, square)) {
    const auto right = gather([&](int at) {
      return load_square(product.builder(), product.right, {at, origin.column + column}, Side::right);
    });
    const std::size_t words = right.size() * width / square;
    for (std::size_t n = 0; n < rows.size(); ++n) {
      for (int part = 0; part < square / width; ++part) {
        multiply_fragments(product, {rows[n], column + part * width}, left[n],
                           std::span(right).subspan(part * words, words), product.accumulate || k > 0);
      }
    }
  }
}

void multiply_on_warps(const Product& product) {
  const int depth = product.right.extent().row;
  const int step = product.builder().target().has(ir::Feature::wide_mfma) ? 2 * square : square;
  for (int k = 0; k < depth; k += step) multiply_slice(product, k, std::min(k + step, depth));
}

// One wgmma takes 64 rows and all of a warp's columns.
void multiply_on_warpgroups(const Product& product) {
  ir::Builder& builder = product.builder();
  const RegisterTile& result = product.result;
  const Value first_warp = result.team().warp & -ir::warps_per_warpgroup;
  const Point origin = position_of(first_warp, result.layout().warps);
  const std::vector<int> rows = product.rows();
  const std::size_t width = result.registers().size() / rows.size();
  const SharedTile* shared = product.left_in_shared();
  const ir::Attributes attributes{.dtype = product.right.dtype(),
                                  .transpose_a = shared != nullptr && shared->is_transposed(),
                                  .transpose = !product.right.is_transposed()};
  builder.wgmma_fence();
  for (std::size_t n = 0; n < rows.size(); ++n) {
    for (int k = 0; k < product.right.extent().row; k += ir::warp_mma().k) {
      const std::vector<Value> left = shared != nullptr ? std::vector{shared->descriptor({origin.row + rows[n], k})}
                                                        : product.left_registers({rows[n], k});
      builder.wgmma(std::span(result.registers()).subspan(n * width, width), left,
                    product.right.descriptor({k, origin.column}), product.accumulate || k > 0, attributes);
    }
  }
  builder.commit(ir::Queue::matmuls);
}

void multiply(const Product& product) {
  const SharedTile* shared = product.left_in_shared();
  const Offset left = shared != nullptr ? shared->extent() : std::get<RegisterTile>(product.left).layout().extent;
  const Offset right = product.right.extent();
  ensure(left.column == right.row && product.result.layout().extent == Offset{left.row, right.column},
         "can't multiply {}x{} by {}x{} into this tile", left.row, left.column, right.row, right.column);
  product.result.team().unit == MatrixUnit::warp ? multiply_on_warps(product) : multiply_on_warpgroups(product);
}

}  // namespace

void matmul(const RegisterTile& result, const LeftOperand& left, const SharedTile& right) {
  multiply({result, left, right, false});
}

void matmul_add(const RegisterTile& result, const LeftOperand& left, const SharedTile& right) {
  multiply({result, left, right, true});
}

void wait_for_matmuls(const Team& team, int running) {
  if (team.unit == MatrixUnit::warpgroup) team.builder->wait(ir::Queue::matmuls, running);
}

}  // namespace attnjit::tile
