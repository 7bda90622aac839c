// This file simulates AMD's MFMA, WMMA and transposing read. No recording from hardware stands behind them. They follow
// AMD's documents, in the hardware's own terms rather than those of the table of matrix instructions.
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/sim/decoder.hpp"
#include "runtime/sim/execution.hpp"
#include "runtime/sim/fault.hpp"
#include "support/number_formats.hpp"

namespace attnjit::sim {
namespace {

constexpr int width = 16;
constexpr int max_depth = 32;

// An operand is indexed by k first, and then by A's row or B's column.
using Factor = std::array<std::array<float, width>, max_depth>;

// Some GPUs flush the factors and the sums of a product of 16-bit floats. `held_in` is the type of this number.
float flushed(const Execution& execution, float number, DType held_in) {
  if (!execution.launch.code.target->flushes_subnormals || size_of(execution.instruction.attributes.dtype) != 2)
    return number;
  const float least_normal = held_in == DType::f16 ? 0x1p-14F : std::numeric_limits<float>::min();
  return std::abs(number) < least_normal ? std::copysign(0.0F, number) : number;
}

// Lane l holds consecutive elements along k of row or column l % 16. If each lane holds n of them, its first is at k =
// n · (l / 16). Lanes from `lanes` on only repeat the first ones.
Factor read_factor(const Execution& execution, int first_operand, int words, int lanes) {
  Factor factor;
  const DType dtype = execution.instruction.attributes.dtype;
  const int per_word = 4 / size_of(dtype);
  const Decoder decode(dtype == DType::f32 ? DType::bf16 : dtype);
  for (int element = 0; element < per_word * words; ++element) {
    const Lanes values = execution.operand(first_operand + element / per_word);
    for (int lane = 0; lane < lanes; ++lane) {
      factor[lane / width * per_word * words + element][lane % width] =
          dtype == DType::f32 ? ir::to_float(values[lane])
                              : flushed(execution, decode(values[lane], element % per_word), dtype);
    }
    for (int lane = lanes; lane < execution.launch.code.target->lanes; ++lane) {
      if (values[lane] != values[lane - lanes])
        fault("the halves of the wave hold different operands, in lanes {} and {}", lane - lanes, lane);
    }
  }
  return factor;
}

// The operands are those of C, A and B. Register n of lane l gets row `row_of(l / 16, n)` and column l % 16.
void multiply(const Execution& execution, int lanes, int (*row_of)(int group, int n)) {
  const int sums = static_cast<int>(execution.instruction.results.size());
  const int words = (static_cast<int>(execution.instruction.operands.size()) - sums) / 2;
  const int depth = lanes / width * words * 4 / size_of(execution.instruction.attributes.dtype);
  const Factor a = read_factor(execution, sums, words, lanes);
  const Factor b = read_factor(execution, sums + words, words, lanes);
  std::array<std::array<float, width>, width> product{};
  for (int row = 0; row < width; ++row) {
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < width; ++column) product[row][column] += a[k][row] * b[k][column];
    }
  }
  for (int n = 0; n < sums; ++n) {
    execution.warp.write(execution.instruction.results[n], [&](int lane) {
      const float sum = ir::to_float(execution.operand(n)[lane]) + product[row_of(lane / width, n)][lane % width];
      return ir::to_word(flushed(execution, sum, DType::f32));
    });
  }
}

}  // namespace

void load_transposed(const Execution& execution) {
  std::array<std::array<std::uint16_t, 4>, max_lanes> in;
  for (int lane = 0; lane < max_lanes; ++lane) {
    const auto range = execution.range(execution.address(lane), sizeof in[lane]);
    std::memcpy(in[lane].data(), execution.shared.read(range, execution.warp), sizeof in[lane]);
  }
  for (int word = 0; word < 2; ++word) {
    execution.warp.write(execution.instruction.results[word], [&](int lane) {
      const auto element = [&](int n) -> std::uint32_t {
        return in[lane / width * width + 4 * n + lane / 4 % 4][lane % 4];
      };
      return static_cast<std::int32_t>(element(2 * word + 1) << 16 | element(2 * word));
    });
  }
}

void mfma(const Execution& execution) {
  multiply(execution, max_lanes, [](int group, int n) { return 4 * group + n; });
}

void wmma(const Execution& execution) {
  if (execution.launch.code.target->has(ir::Feature::doubled_wmma))
    return multiply(execution, width, [](int group, int n) { return 2 * n + group; });
  multiply(execution, 2 * width, [](int group, int n) { return 8 * group + n; });
}

}  // namespace attnjit::sim
