#include "ir/matrix_instructions.hpp"

#include <set>

#include "attnjit/error.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"
#include "support/number_formats.hpp"

namespace attnjit::test {
namespace {

using ir::Fragment;
using ir::MatrixInstruction;
using ir::Offset;
using ir::Value;

// The elements are whole numbers from -4 to 3, which every type holds and every unit sums exactly.
float element_at(Offset at, unsigned matrix) {
  const unsigned index = (matrix * 128 + at.row) * 64 + at.column;
  return static_cast<float>(index * index * 2654435761U >> 29) - 4;
}

constexpr unsigned matrix_a = 1;
constexpr unsigned matrix_b = 2;
constexpr unsigned matrix_c = 3;

void check_coverage(const Fragment& fragment, int lanes, Offset extent) {
  std::multiset<Offset> held;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int element = 0; element < std::ssize(fragment.elements); ++element)
      held.insert(fragment.position(lane, element));
  }
  std::multiset<Offset> all;
  const int copies = fragment.lanes.back().step == Offset{} ? fragment.lanes.back().count : 1;
  for (int at = 0; at < copies * extent.row * extent.column; ++at)
    all.insert({at / extent.column % extent.row, at % extent.column});
  CHECK(std::ranges::equal(held, all));
}

// Appends a fragment's registers to a kernel's input, in the arrangement that `Rig::load` reads.
void append_registers(Words& input, const Fragment& fragment, int lanes, DType dtype, unsigned matrix) {
  const int per_word = 4 / size_of(dtype);
  for (int first = 0; first < std::ssize(fragment.elements); first += per_word) {
    for (int lane = 0; lane < lanes; ++lane) {
      auto* bytes = reinterpret_cast<std::byte*>(&input.emplace_back());
      for (int n = 0; n < per_word; ++n)
        write_element(bytes + n * size_of(dtype), dtype, element_at(fragment.position(lane, first + n), matrix));
    }
  }
}

// In shared memory, each column of B is a swizzled row of 32 bytes. The image is padded to one word for each lane.
constexpr int row_bytes = 32;

Words shared_image_of_b(const MatrixInstruction& row, DType dtype) {
  Words image(row.lanes);
  for (int column = 0; column < row.n; ++column) {
    for (int k = 0; k < row.k; ++k) {
      const int address = ir::swizzle(column * row_bytes + k * size_of(dtype), row_bytes);
      write_element(reinterpret_cast<std::byte*>(image.data()) + address, dtype, element_at({k, column}, matrix_b));
    }
  }
  return image;
}

Value descriptor_of(const Value& address, ir::MatrixDescriptor::Format format) {
  const std::uint64_t bits = ir::MatrixDescriptor{.group_bytes = 8 * row_bytes, .row_bytes = row_bytes}.encode(format);
  return concatenate(address / ir::chunk_bytes + static_cast<int>(bits), static_cast<int>(bits >> 32));
}

std::vector<Value> multiply_from_shared(const Rig& rig, DType dtype, const std::vector<Value>& a,
                                        const std::vector<Value>& c) {
  ir::Builder& builder = rig.builder;
  const Value address = rig.stage_input(4 * builder.warps() * builder.target().lanes).address;
  const Value b = descriptor_of(address, ir::MatrixDescriptor::Format::wgmma);
  std::vector<ir::Variable> sums;
  sums.reserve(c.size());
  for (const Value& addend : c) sums.emplace_back(builder, addend);
  builder.wgmma_fence();
  builder.wgmma(sums, a, b, true, {.dtype = dtype});
  builder.commit(ir::Queue::matmuls);
  builder.wait(ir::Queue::matmuls, 0);
  return {sums.begin(), sums.end()};
}

std::vector<Value> multiply_in_tensor_memory(const Rig& rig, DType dtype, const std::vector<Value>& a,
                                             const std::vector<Value>& c) {
  ir::Builder& builder = rig.builder;
  const ir::SharedAddress slot = builder.shared_buffer("address", 4, 4);
  const auto synchronise = [&] {
    builder.tcgen05_fence_before();
    builder.sync_block();
    builder.tcgen05_fence_after();
  };
  const auto variables = [&](const std::vector<Value>& values) {
    std::vector<ir::Variable> result;
    result.reserve(values.size());
    for (const Value& value : values) result.emplace_back(builder, value);
    return result;
  };
  constexpr int allocated = 32;
  const int columns = static_cast<int>(c.size());
  const ir::SharedAddress done = builder.shared_buffer("done", 8, 8);
  builder.when(builder.warp() == 0, [&] { builder.tcgen05_allocate(slot, allocated); });
  builder.in_lanes(builder.thread_index() == 0, [&] { builder.mbarrier_init(done, 1); });
  const Value address = rig.stage_input(4 * ir::tensor_rows).address;
  const Value start = builder.load_shared(slot, ir::Type::i32, 4)[0];
  const Value own = start + builder.warp() * 32 * ir::tensor_row_step;
  const std::vector<ir::Variable> sums = variables(c);
  builder.tcgen05_store(own, sums);
  builder.tcgen05_store(own + columns, variables(a));
  builder.wait(ir::Queue::tcgen05_stores, 0);
  synchronise();
  builder.in_lanes(builder.thread_index() == 0, [&] {
    builder.tcgen05_mma(start, start + columns, descriptor_of(address, ir::MatrixDescriptor::Format::tcgen05), true,
                        {.count = columns, .dtype = dtype});
    builder.tcgen05_commit(done);
  });
  builder.mbarrier_wait(done, 0);
  builder.tcgen05_fence_after();
  builder.tcgen05_load(sums, own);
  builder.wait(ir::Queue::tcgen05_loads, 0);
  synchronise();
  builder.when(builder.warp() == 0, [&] { builder.tcgen05_free(start, allocated); });
  return {sums.begin(), sums.end()};
}

// Runs one instruction on the simulator, and returns its result's registers.
Words simulate_product(const MatrixInstruction& row, const ir::TargetInfo& target, DType dtype) {
  const bool b_is_shared = row.b.elements.empty();
  Words input = b_is_shared ? shared_image_of_b(row, dtype) : Words();
  append_registers(input, row.a, row.lanes, dtype, matrix_a);
  append_registers(input, row.b, row.lanes, dtype, matrix_b);
  append_registers(input, row.c, row.lanes, DType::f32, matrix_c);
  const auto body = [&](const Rig& rig) {
    int next = b_is_shared ? 1 : 0;
    const auto load = [&](std::size_t registers, ir::Type type) {
      std::vector<Value> words(registers);
      for (Value& word : words) word = rig.load(next++, type);
      return words;
    };
    const std::vector<Value> a = load(row.a.registers(dtype), ir::Type::i32);
    const std::vector<Value> b = load(row.b.registers(dtype), ir::Type::i32);
    const std::vector<Value> c = load(row.c.registers(DType::f32), ir::Type::f32);
    if (row.op == ir::Op::tcgen05_mma) return rig.store_all(multiply_in_tensor_memory(rig, dtype, a, c));
    rig.store_all(b_is_shared ? multiply_from_shared(rig, dtype, a, c) : rig.builder.multiply(row, dtype, a, b, c));
  };
  return TestKernel{row.lanes / target.lanes, input, row.c.elements.size() * row.lanes, body}.simulate(target.name);
}

int count_wrong_elements(const MatrixInstruction& row, const Words& got) {
  int wrong = 0;
  for (int word = 0; word < std::ssize(got); ++word) {
    const Offset at = row.c.position(word % row.lanes, word / row.lanes);
    float sum = element_at(at, matrix_c);
    for (int k = 0; k < row.k; ++k) sum += element_at({at.row, k}, matrix_a) * element_at({k, at.column}, matrix_b);
    wrong += ir::to_float(got[word]) == sum ? 0 : 1;
  }
  return wrong;
}

}  // namespace

TEST_CASE("Every matrix instruction holds each element once, and gives the right product on every target", "[ir]") {
  for (const MatrixInstruction& row : ir::matrix_instructions()) {
    CAPTURE(row.name);
    check_coverage(row.a, row.lanes, {row.m, row.k});
    if (!row.b.elements.empty()) check_coverage(row.b, row.lanes, {row.k, row.n});
    check_coverage(row.c, row.lanes, {row.m, row.n});
    for (const DType dtype : row.types) {
      int targets = 0;
      for (const ir::TargetInfo& target : ir::targets()) {
        if (!row.is_available(target, dtype)) continue;
        CAPTURE(target.name, name(dtype));
        ++targets;
        CHECK(&ir::matrix_instruction(target, dtype, row.lanes / target.lanes, row.k) == &row);
        CHECK(count_wrong_elements(row, simulate_product(row, target, dtype)) == 0);
      }
      CHECK(targets > 0);
    }
  }
}

TEST_CASE("The simulator refuses a WMMA for gfx11 whose half-waves hold different operands", "[ir]") {
  const auto multiply = [](int period) {
    const auto body = [&](const Rig& rig) {
      const std::vector<Value> operand(8, rig.builder.lane() % period);
      const MatrixInstruction& row = ir::matrix_instruction(rig.builder.target(), DType::f16, 1, 16);
      rig.store_all(rig.builder.multiply(row, DType::f16, operand, operand, std::vector<Value>(8, 0.0F)));
    };
    return TestKernel{1, {}, 256, body}.simulate("gfx1100");
  };
  CHECK_NOTHROW(multiply(16));
  CHECK_THAT(message_of<DeviceError>([&] { multiply(32); }), says("different operands, in lanes 0 and 16"));
}

TEST_CASE("Turing rounds to bf16 as the later GPUs do", "[ir]") {
  const auto body = [](const Rig& rig) {
    const Value bits = rig.builder.lane() * 0x08218000 + 0x7fffffff * (rig.builder.lane() % 2);
    rig.store(0, pack(bit_cast(bits, ir::Type::f32), bit_cast(bits ^ 0x8000, ir::Type::f32), DType::bf16));
  };
  const TestKernel kernel{1, {}, 32, body};
  CHECK(kernel.simulate("sm_75") == kernel.simulate("sm_80"));
}

}  // namespace attnjit::test
