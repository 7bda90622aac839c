// This file simulates tcgen05: the operations on tensor memory, and the products that go there.
#include <bit>
#include <cstring>

#include "ir/fragments.hpp"
#include "runtime/sim/decoder.hpp"
#include "runtime/sim/execution.hpp"

namespace attnjit::sim {
namespace {

using ir::tensor_rows;

// A product takes this many bytes of each operand along k.
constexpr int depth_bytes = 32;

// An operand as floats, indexed by k and then by the row of A or the column of B.
using Operand2d = std::array<std::array<float, 2 * tensor_rows>, depth_bytes>;

TensorMemory::Columns columns_at(ir::Word address, int count, int rows) {
  const TensorMemory::Columns columns{static_cast<int>(address % ir::tensor_row_step), count,
                                      static_cast<int>(address / ir::tensor_row_step), rows};
  if (rows == tensor_rows && columns.first_row != 0) fault("out of bounds: a product must start at the first row");
  return columns;
}

TensorMemory& memory_of(Storage& block) {
  if (!block.tensor_memory) fault("the kernel allocates no tensor memory");
  return *block.tensor_memory;
}

void move_columns(const Execution& execution, TensorMemory& memory, Access access) {
  const ir::Instruction& instruction = execution.instruction;
  Warp& warp = execution.warp;
  const bool loads = access == Access::read;
  const auto registers = loads ? std::span(instruction.results) : std::span(instruction.operands).subspan(1);
  const TensorMemory::Columns columns =
      columns_at(warp.uniform(instruction.operands[0]), static_cast<int>(registers.size()), warp.lanes());
  memory.start(warp, columns, access);
  for (int n = 0; n < columns.count; ++n) {
    const std::span<std::int32_t> words = memory.column(columns.first + n).subspan(columns.first_row, columns.rows);
    if (loads) std::ranges::copy(words, warp.lanes_of(registers[n]).begin());
    for (int lane = 0; !loads && lane < columns.rows; ++lane)
      words[lane] = static_cast<std::int32_t>(warp.read(registers[n])[lane]);
  }
  warp.hold_registers(instruction, +1);
  const ir::Queue queue = loads ? ir::Queue::tcgen05_loads : ir::Queue::tcgen05_stores;
  execution.defer(queue, [&instruction, &warp, &memory, columns, access] {
    memory.finish(warp, columns, access);
    warp.hold_registers(instruction, -1);
  });
  warp.queue(queue).commit();
}

// Reads `count` rows of A or columns of B from a block, into those from `first` on.
void read_shared_operand(const Execution& execution, Storage& block, ir::Word bits, bool transposed, int first,
                         int count, Operand2d& operand) {
  const int warps = execution.launch.code.kernel.threads / execution.warp.lanes();
  block.shared.lend_fences(static_cast<int>(&block - execution.cluster.data()) * warps + execution.warp.id % warps);
  const Agent& cores = memory_of(block).cores;
  const auto descriptor = ir::MatrixDescriptor::decode(bits, ir::MatrixDescriptor::Format::tcgen05);
  const Decoder decode(execution.instruction.attributes.dtype);
  const int size = size_of(execution.instruction.attributes.dtype);
  const int buffer = block.shared.buffer_at(descriptor.address);
  for (int row = 0; row < (transposed ? depth_bytes / size : count); ++row) {
    for (int along = 0; along < (transposed ? count * size : depth_bytes); along += ir::chunk_bytes) {
      std::array<std::int32_t, 4> words;
      const SharedMemory::Range range{buffer, descriptor.address_of(row, along), ir::chunk_bytes, ir::chunk_bytes};
      std::memcpy(words.data(), block.shared.read(range, cores, Proxy::async), sizeof words);
      for (int byte = 0; byte < ir::chunk_bytes; byte += size) {
        const int place = (along + byte) / size;
        (transposed ? operand[row][first + place] : operand[place][first + row]) =
            decode(words[byte / 4], byte % 4 / size);
      }
    }
  }
}

void read_tensor_operand(const Execution& execution, TensorMemory& memory, ir::Word address, Operand2d& operand) {
  const TensorMemory::Columns columns = columns_at(address, depth_bytes / 4, tensor_rows);
  memory.multiply(execution.warp, columns, Access::read);
  const Decoder decode(execution.instruction.attributes.dtype);
  const int per_word = 4 / size_of(execution.instruction.attributes.dtype);
  for (int k = 0; k < columns.count * per_word; ++k) {
    const std::span<const std::int32_t> words = memory.column(columns.first + k / per_word);
    for (int row = 0; row < tensor_rows; ++row) operand[k][row] = decode(words[row], k % per_word);
  }
}

void multiply_rows(const Execution& execution, Storage& block, const Operand2d& b) {
  TensorMemory& memory = memory_of(block);
  const ir::Attributes& attributes = execution.instruction.attributes;
  const std::vector<ir::Operand>& operands = execution.instruction.operands;
  const Warp& warp = execution.warp;
  Operand2d a;
  if (operands[3].type == ir::Type::i64) {
    read_shared_operand(execution, block, warp.uniform(operands[3]), attributes.transpose_a, 0, tensor_rows, a);
  } else {
    read_tensor_operand(execution, memory, warp.uniform(operands[3]), a);
  }

  const TensorMemory::Columns result = columns_at(warp.uniform(operands[0]), attributes.count, tensor_rows);
  const bool accumulate = warp.uniform(operands[1]) != 0;
  if (accumulate) memory.multiply(warp, result, Access::read);
  memory.multiply(warp, result, Access::write);
  for (int column = 0; column < result.count; ++column) {
    std::array<float, tensor_rows> sums{};
    for (int k = 0; k < depth_bytes / size_of(attributes.dtype); ++k) {
      for (int row = 0; row < tensor_rows; ++row) sums[row] += a[k][row] * b[k][column];
    }
    const std::span<std::int32_t> words = memory.column(result.first + column);
    for (int row = 0; row < tensor_rows; ++row)
      words[row] = std::bit_cast<std::int32_t>(sums[row] + (accumulate ? std::bit_cast<float>(words[row]) : 0));
  }
}

void start_product(const Execution& execution) {
  const ir::Attributes& attributes = execution.instruction.attributes;
  const ir::Word descriptor = execution.warp.uniform(execution.instruction.operands[2]);
  const int blocks = static_cast<int>(execution.cluster.size());
  const int share = attributes.count / blocks;
  Operand2d b;
  for (int rank = 0; rank < blocks; ++rank)
    read_shared_operand(execution, execution.cluster[rank], descriptor, attributes.transpose, rank * share, share, b);
  for (Storage& block : execution.cluster) multiply_rows(execution, block, b);
}

}  // namespace

void tcgen05(const Execution& execution, Storage& own) {
  TensorMemory& memory = memory_of(own);
  const ir::Instruction& instruction = execution.instruction;
  const Warp& warp = execution.warp;
  const auto address = [&] { return warp.uniform(instruction.operands[0]) + instruction.displacement; };
  if (!describe(instruction.op).whole_warp) {
    if (warp.active != 1) fault("only the elected lane may drive the tensor cores");
    for (Storage& block : execution.cluster) memory_of(block).drive(warp);
  }
  switch (instruction.op) {
    case ir::Op::tcgen05_allocate: {
      const std::int32_t first = memory.allocate(instruction.attributes.count);
      std::memcpy(execution.shared.write(execution.range(address(), sizeof first), warp), &first, sizeof first);
      break;
    }
    case ir::Op::tcgen05_free: return memory.free(warp, address(), instruction.attributes.count);
    case ir::Op::tcgen05_load: return move_columns(execution, memory, Access::read);
    case ir::Op::tcgen05_store: return move_columns(execution, memory, Access::write);
    case ir::Op::tcgen05_mma: return start_product(execution);
    case ir::Op::tcgen05_commit:
      own.barriers.arrive_at(memory.cores, address(), 0);
      for (Storage& block : execution.cluster) {
        if (&block != &own) block.barriers.arrive_from_peer(memory.cores, address(), 0);
      }
      break;
    case ir::Op::tcgen05_fence_before: return memory.fence_before(warp);
    default:
      for (Storage& block : execution.cluster) memory_of(block).fence_after(warp);
  }
}

}  // namespace attnjit::sim
