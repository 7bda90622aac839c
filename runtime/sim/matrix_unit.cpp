// This file simulates ldmatrix, stmatrix, mma and wgmma.
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/matrix_instructions.hpp"
#include "runtime/sim/decoder.hpp"
#include "runtime/sim/execution.hpp"

namespace attnjit::sim {
namespace {

using ir::matrix_size;
using ir::Operand;
using Operands = std::span<const Operand>;
using Row = std::array<std::uint16_t, matrix_size>;

constexpr int warp_size = 32;
constexpr int depth = 16;
constexpr int max_columns = 256;

// The simulator treats every type as a case of the instruction for 16-bit floats, and each warp of a wgmma holds its
// A and its accumulators in that instruction's fragments.
const ir::MatrixInstruction& half_mma() {
  return *std::ranges::find(ir::matrix_instructions(), "mma.m16n8k16", &ir::MatrixInstruction::name);
}

// Finds where one half of a lane's register lies in an 8×8 matrix.
ir::Offset in_matrix(int lane, int half, bool transpose) {
  const ir::Offset at{lane / 4, 2 * (lane % 4) + half};
  return transpose ? at.transposed() : at;
}

std::uint16_t half_of(ir::Word word, int half) { return static_cast<std::uint16_t>(word >> (16 * half)); }

// An operand is treated as layers of depth 16. There are two for fp8, one for each byte of a 16-bit place, and
// otherwise one.
int layers(const Execution& execution) { return is_fp8(execution.instruction.attributes.dtype) ? 2 : 1; }

// Caches Fragment::position for every lane and element.
class Positions {
 public:
  explicit Positions(const ir::Fragment& fragment) {
    for (int element = 0; element < std::ssize(fragment.elements); ++element) {
      for (int lane = 0; lane < warp_size; ++lane) table_[element][lane] = fragment.position(lane, element);
    }
  }

  ir::Offset operator()(int lane, int element) const { return table_[element][lane]; }

 private:
  std::array<std::array<ir::Offset, warp_size>, 8> table_{};
};

// A matrix holds one layer of a warp's operand or result. It has 16 rows and up to `Width` columns.
template <int Width>
using Matrix = std::array<std::array<float, Width>, depth>;
template <int Width>
using Factor = std::array<Matrix<Width>, 2>;

// Reads elements of any type as if each register held a pair of 16-bit numbers. A TF32 stands where the first of the
// pair would, and the unit ignores its lowest 13 bits. Two fp8 stand where one 16-bit number would, one in each layer.
template <int Width>
void unpack(const Execution& execution, Operands words, const Positions& positions, Factor<Width>& factor) {
  const auto fill = [&](Matrix<Width>& layer, auto element_of) {
    for (int element = 0; element < 2 * std::ssize(words); ++element) {
      const Lanes values = execution.warp.read(words[element / 2]);
      for (int lane = 0; lane < warp_size; ++lane) {
        const ir::Offset at = positions(lane, element);
        layer[at.row][at.column] = element_of(values[lane], element % 2);
      }
    }
  };
  const DType dtype = execution.instruction.attributes.dtype;
  if (dtype == DType::f32)
    return fill(factor[0], [](ir::Word word, int half) { return half == 0 ? ir::to_float(word & ir::tf32_bits) : 0; });
  const Decoder decode(dtype);
  for (int layer = 0, count = layers(execution); layer < count; ++layer)
    fill(factor[layer], [=](ir::Word word, int half) { return decode(word, count * half + layer); });
}

Factor<depth> unpack_a(const Execution& execution, Operands words) {
  static const Positions positions(half_mma().a);
  Factor<depth> a;
  // The shallow instruction gives only the first half along k.
  if (words.size() < half_mma().a.registers(DType::f16)) a[0] = {};
  unpack<depth>(execution, words, positions, a);
  return a;
}

// With fp8, each term of a sum is first cut to the 14 bits from the largest term's leading one down.
template <int Width>
float narrow_sum(const Factor<depth>& a, const Factor<Width>& b, ir::Offset at, float addend) {
  std::array<float, 2 * depth + 1> terms{addend};
  for (int k = 0; k < 2 * depth; ++k) terms[k + 1] = a[k % 2][at.row][k / 2] * b[k % 2][k / 2][at.column];
  float largest = 0;
  for (const float term : terms) largest = std::max(largest, std::abs(term));
  const float sum = std::accumulate(terms.begin(), terms.end(), 0.0F);
  if (!std::isfinite(sum) || largest < 0x1p-100F) return sum;
  const float steps = std::ldexp(1.0F, 13 - std::ilogb(largest));
  int whole = 0;
  for (const float term : terms) whole += static_cast<int>(term * steps);
  return static_cast<float>(whole) / steps;
}

// Returns a row of A times the eight columns of B from `first` on. The compiler doesn't find these vectors by itself.
template <int Width>
std::array<float, matrix_size> row_times(const std::array<float, depth>& row, const Matrix<Width>& b,
                                         std::size_t first) {
  using Four = float __attribute__((vector_size(16)));
  Four low{};
  Four high{};
  for (int k = 0; k < depth; ++k) {
    Four left;
    Four right;
    std::memcpy(&left, &b[k][first], sizeof left);
    std::memcpy(&right, &b[k][first + 4], sizeof right);
    low += row[k] * left;
    high += row[k] * right;
  }
  return {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
}

// Sets the instruction's results to a · b + addends. An empty list of addends stands for zeros.
template <int Width>
void multiply(const Execution& execution, const Factor<depth>& a, const Factor<Width>& b, Operands addends) {
  const bool fp8 = layers(execution) == 2;
  static const Positions positions(half_mma().c);
  const Operands results = execution.instruction.results;
  for (std::size_t first = 0; first < results.size(); first += 4) {
    Matrix<matrix_size> product{};
    for (int row = 0; row < depth && !fp8; ++row) {
      product[row] = row_times<Width>(a[0][row], b[0], 2 * first);
    }
    for (int element = 0; element < 4; ++element) {
      const Operand zero{.type = ir::Type::f32};
      const Lanes addend = execution.warp.read(addends.empty() ? zero : addends[first + element]);
      const std::span<ir::Word> result = execution.warp.lanes_of(results[first + element]);
      for (int lane = 0; lane < warp_size; ++lane) {
        const ir::Offset at = positions(lane, element);
        const float before = ir::to_float(addend[lane]);
        result[lane] =
            ir::to_word(fp8 ? narrow_sum<Width>(a, b, at + ir::Offset{0, 2 * static_cast<int>(first)}, before)
                            : before + product[at.row][at.column]);
      }
    }
  }
}

// Describes an operand of wgmma in shared memory, as `count` rows of A, or columns of B, from `first` on.
struct SharedOperand {
  ir::MatrixDescriptor descriptor;
  bool transposed;
  int first;
  int count;

  // Calls visit(index, k, chunk) for each chunk. Its elements run along k, or along the index if transposed.
  template <class Visit>
  void read(const Execution& execution, Visit visit) const {
    const int buffer = execution.shared.buffer_at(descriptor.address);
    for (int chunk = 0; chunk < count * depth / matrix_size; ++chunk) {
      const int index = transposed ? chunk / depth * matrix_size : chunk / 2;
      const int k = transposed ? chunk % depth : chunk % 2 * matrix_size;
      const int row = transposed ? k : first + index;
      const int along_row = 2 * (transposed ? first + index : k);
      const SharedMemory::Range range{buffer, descriptor.address_of(row, along_row), ir::chunk_bytes, ir::chunk_bytes};
      visit(index, k, execution.shared.read(range, execution.warp, Proxy::async));
    }
  }

  // Calls store(layer, index, k, value) for each element.
  template <class Store>
  void load(const Execution& execution, Store store) const {
    const Decoder decode(execution.instruction.attributes.dtype);
    const int layer_count = layers(execution);
    read(execution, [&](int index, int k, const std::byte* chunk) {
      Row elements;
      std::memcpy(elements.data(), chunk, sizeof elements);
      for (int layer = 0; layer < layer_count; ++layer) {
        for (int n = 0; n < matrix_size; ++n)
          store(layer, transposed ? index + n : index, transposed ? k : k + n, decode(elements[n], layer));
      }
    });
  }
};

}  // namespace

void load_matrix(const Execution& execution) {
  const ir::Instruction& instruction = execution.instruction;
  std::array<Row, warp_size> rows;
  for (int lane = 0; lane < matrix_size * std::ssize(instruction.results); ++lane) {
    const auto range = execution.range(execution.address(lane), sizeof(Row));
    std::memcpy(rows[lane].data(), execution.shared.read(range, execution.warp), sizeof(Row));
  }
  for (int matrix = 0; matrix < std::ssize(instruction.results); ++matrix) {
    const std::span<ir::Word> result = execution.warp.lanes_of(instruction.results[matrix]);
    const bool transpose = instruction.attributes.transpose;
    for (int lane = 0; lane < warp_size; ++lane) {
      const auto element = [&](int half) -> std::uint32_t {
        const ir::Offset at = in_matrix(lane, half, transpose);
        return rows[matrix_size * matrix + at.row][at.column];
      };
      result[lane] = static_cast<std::int32_t>(element(1) << 16 | element(0));
    }
  }
}

void store_matrix(const Execution& execution) {
  for (int matrix = 0; matrix + 1 < std::ssize(execution.instruction.operands); ++matrix) {
    std::array<Row, matrix_size> rows;
    for (int element = 0; element < 2 * warp_size; ++element) {
      const ir::Offset at = in_matrix(element / 2, element % 2, execution.instruction.attributes.transpose);
      rows[at.row][at.column] = half_of(execution.operand(1 + matrix)[element / 2], element % 2);
    }
    for (int row = 0; row < matrix_size; ++row) {
      const auto range = execution.range(execution.address(matrix_size * matrix + row), sizeof(Row));
      std::memcpy(execution.shared.write(range, execution.warp), rows[row].data(), sizeof(Row));
    }
  }
}

void mma(const Execution& execution) {
  static const Positions b_positions(half_mma().b);
  const Operands operands = execution.instruction.operands;
  const std::size_t b_words = execution.instruction.op == ir::Op::shallow_mma ? 1 : 2;
  Factor<matrix_size> b;
  if (b_words == 1) b[0] = {};
  unpack<matrix_size>(execution, operands.subspan(2 * b_words, b_words), b_positions, b);
  multiply<matrix_size>(execution, unpack_a(execution, operands.first(2 * b_words)), b, operands.last(4));
}

void wgmma(const Execution& execution) {
  const ir::Instruction& instruction = execution.instruction;
  Warp& warp = execution.warp;
  const auto descriptor = [&](int index) {
    return ir::MatrixDescriptor::decode(warp.uniform(instruction.operands[index]));
  };
  const bool accumulate = warp.uniform(instruction.operands[0]) != 0;
  const SharedOperand b{descriptor(1), instruction.attributes.transpose, 0,
                        2 * static_cast<int>(instruction.results.size())};
  std::optional<SharedOperand> a;
  if (instruction.operands.size() == 3) {
    a = {descriptor(2), instruction.attributes.transpose_a, depth * (warp.id % ir::warps_per_warpgroup), depth};
  }

  // The operands must be ready from now, and stay untouched until the wait.
  const auto ignore = [](int, int, const std::byte*) {};
  b.read(execution, ignore);
  if (a) a->read(execution, ignore);
  warp.hold_registers(instruction, +1);

  execution.defer(ir::Queue::matmuls, [execution, a, b, accumulate] {
    const ir::Instruction& issued = execution.instruction;
    Factor<depth> left;
    Factor<max_columns> right;
    if (a) {
      a->load(execution, [&](int layer, int row, int k, float value) { left[layer][row][k] = value; });
    } else {
      left = unpack_a(execution, Operands(issued.operands).last(4));
    }
    b.load(execution, [&](int layer, int column, int k, float value) { right[layer][k][column] = value; });
    multiply<max_columns>(execution, left, right, accumulate ? Operands(issued.results) : Operands());
    execution.warp.hold_registers(issued, -1);
  });
}

}  // namespace attnjit::sim
