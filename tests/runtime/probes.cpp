#include "runtime/probes.hpp"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "ir/fragments.hpp"

namespace attnjit::test {
namespace {

using ir::Queue;
using ir::SharedAddress;
using ir::Type;
using ir::Value;

std::vector<Value> load_words(const Rig& rig, int first, int count) {
  std::vector<Value> words(count);
  for (int n = 0; n < count; ++n) words[n] = rig.load(first + n);
  return words;
}

void store_shared_contents(const Rig& rig, const SharedAddress& buffer, int bytes) {
  for (int n = 0; n < bytes / 128; ++n) {
    rig.store_all(rig.builder.load_shared(buffer + (rig.builder.lane() + 32 * n) * 4, Type::i32, 4), n);
  }
}

// Gives each lane the offset of a different 16-byte row, in a scrambled order.
Value scrambled_row(const Rig& rig) { return rig.builder.lane() * 5 % 32 * 16; }

TestKernel shuffles() {
  return {1, counting(32), 320, [](const Rig& rig) {
            ir::Builder& builder = rig.builder;
            const Value word = rig.load(0);
            for (int bit = 0; bit < 5; ++bit) rig.store(bit, builder.shuffle_xor(word, 1 << bit));
            rig.store(5, builder.shuffle_xor(word, 11));
            rig.store(6, builder.broadcast(word, 7));
            rig.store(7, select(builder.any(builder.lane() == 30), 1, 2));
            rig.store(8, select(builder.any(builder.lane() == 32), 1, 2));
            rig.store(9, select(builder.elect(), 1, 2));
          }};
}

// This probe converts ties, subnormal numbers, numbers that overflow, and infinities.
TestKernel conversions() {
  Words input;
  for (const float value : {0.0F, 1.0F, 0x1.002p0F, 0x1.006p0F, 0x1.01p0F, 0x1.03p0F, 0x1.0101p0F, 65504.0F, 65519.0F,
                            65520.0F, 0x1p-14F, 0x1p-24F, 0x1p-25F, 0x1.8p-24F, 0x1.fffffep127F, 0x1p-130F}) {
    input.insert(input.end(), {std::bit_cast<std::uint32_t>(value), std::bit_cast<std::uint32_t>(-value)});
  }
  return {1, input, 64, [](const Rig& rig) {
            const Value value = rig.load(0, Type::f32);
            rig.store_all({pack(value, value * 2, DType::f16), pack(value, value * 2, DType::bf16)});
          }};
}

// This probe converts every fp8 byte to a float, and converts numbers that lie between those floats back to fp8.
TestKernel bytes() {
  return {2, counting(64), 512, [](const Rig& rig) {
            const Value word = rig.builder.thread_index() * 0x04040404 + 0x03020100;
            std::vector<Value> numbers(4);
            for (int n = 0; n < 4; ++n) numbers[n] = min(unpack(word, n, DType::e4m3), 500.0F);
            rig.store_all(numbers);
            for (const int n : {0, 1})
              rig.store(4 + n,
                        ir::pack({(numbers[n] + numbers[n + 1]) * 0.5F, numbers[n] * 1.1F, numbers[n + 2], -numbers[n]},
                                 DType::e4m3));
            rig.store(6, permute(word, rig.load(0), word & 0x7777));
            rig.store(7, rig.builder.shuffle(word, rig.builder.lane() * 7 % 32));
          }};
}

TestKernel ldmatrix(bool transpose) {
  return {1, counting(128), 224, [=](const Rig& rig) {
            const SharedAddress row = rig.stage_input(512) + scrambled_row(rig);
            for (const int count : {1, 2, 4}) rig.store_all(rig.builder.load_matrix(row, count, transpose), count - 1);
          }};
}

TestKernel stmatrix(bool transpose) {
  return {1, counting(128), 128, [=](const Rig& rig) {
            const SharedAddress buffer = rig.builder.shared_buffer("matrices", 512, 16);
            rig.builder.store_matrix(buffer + scrambled_row(rig), load_words(rig, 0, 4), transpose);
            rig.builder.sync_warp();
            store_shared_contents(rig, buffer, 512);
          }};
}

TestKernel mma(DType dtype) {
  Words input = small_numbers(192, dtype == DType::f32 ? DType::bf16 : dtype);
  // The lowest bits of a float are noise, which the unit must ignore.
  if (dtype == DType::f32)
    std::ranges::transform(input, input.begin(), [](auto word) { return word >> 16 << 16 | 0x1fff; });
  return {1, input, 128, [=](const Rig& rig) {
            const std::vector<Value> words = load_words(rig, 0, 6);
            const std::vector<Value> addends{100.0F, 200.0F, 300.0F, 400.0F};
            const ir::MatrixInstruction& instruction = matrix_instruction(rig.builder.target(), dtype, 1, 32);
            rig.store_all(
                rig.builder.multiply(instruction, dtype, std::span(words).first(4), std::span(words).last(2), addends));
          }};
}

struct Wgmma {
  int columns = 0;
  int row_bytes = 0;
  bool a_in_registers = false;
  bool transposed = false;
  DType dtype = DType::bf16;
  /// If set, the sums start from this, which is large enough to crowd out the products' low bits.
  std::optional<float> start{};
};

// This probe takes two steps along k. The first overwrites the accumulators, unless `start` is set, and the second adds
// to them.
TestKernel wgmma(const Wgmma& probe) {
  constexpr int bytes = 32768;
  return {4, small_numbers(bytes / 4, probe.dtype), 64U * probe.columns, [=](const Rig& rig) {
            ir::Builder& builder = rig.builder;
            const Value start = rig.stage_input(bytes).address;
            const auto descriptor = [&](int offset, int step) {
              const std::uint64_t bits = ir::MatrixDescriptor{0, 4096, 8 * probe.row_bytes, probe.row_bytes}.encode();
              const int along_k = probe.transposed || probe.row_bytes == 32 ? 16 * probe.row_bytes : 32;
              return concatenate((start + offset + step * along_k) / 16 + static_cast<int>(bits),
                                 static_cast<int>(bits >> 32));
            };
            std::vector<ir::Variable> sums;
            while (std::ssize(sums) < probe.columns / 2)
              sums.emplace_back(builder, Value(probe.start.value_or(1000.0F)));
            const std::vector<Value> registers = load_words(rig, 0, 4);
            builder.wgmma_fence();
            for (int step = 0; step < 2; ++step) {
              builder.wgmma(sums, probe.a_in_registers ? registers : std::vector{descriptor(0, step)},
                            descriptor(bytes / 2, step), step > 0 || probe.start.has_value(),
                            {.dtype = probe.dtype,
                             .transpose_a = probe.transposed && !probe.a_in_registers,
                             .transpose = probe.transposed});
            }
            builder.commit(Queue::matmuls);
            builder.wait(Queue::matmuls, 0);
            rig.store_all({sums.begin(), sums.end()});
          }};
}

// Maps a [2][2][12][72] tensor, with a box of 16 rows that hangs over its edges.
Value tensor_map(const Rig& rig, const char* buffer, int row_bytes) {
  return rig.builder.tensor_map("map", {.address = rig.program.input(buffer),
                                        .sizes = {72, 12, 2, 2},
                                        .strides = {144, 1728, 3456},
                                        .box = {row_bytes / 2, 16, 1, 1}});
}

constexpr int tensor_words = 1728;

TestKernel tma_load(int row_bytes) {
  return {1, counting(tensor_words), 4U * row_bytes, [=](const Rig& rig) {
            ir::Builder& builder = rig.builder;
            const Value map = tensor_map(rig, "in", row_bytes);
            const SharedAddress box = builder.shared_buffer("box", 16 * row_bytes, ir::swizzle_alignment);
            const SharedAddress barrier = builder.shared_buffer("barrier", 8, 8);
            builder.in_lanes(builder.elect(), [&] {
              builder.mbarrier_init(barrier, 1);
              builder.proxy_fence();
              builder.mbarrier_expect(barrier, 16 * row_bytes);
              builder.tensor_load(box, map, {16, -2, 1, 1}, barrier);
            });
            builder.sync_block();
            builder.mbarrier_wait(barrier, 0);
            store_shared_contents(rig, box, 16 * row_bytes);
          }};
}

TestKernel tma_store(int row_bytes) {
  return {1, counting(512), tensor_words, [=](const Rig& rig) {
            ir::Builder& builder = rig.builder;
            const Value map = tensor_map(rig, "out", row_bytes);
            const SharedAddress box = rig.stage_input(2048);
            builder.in_lanes(builder.elect(), [&] { builder.tensor_store(box, map, {16, 1, 0, 1}); });
            builder.commit(Queue::tensor_stores);
            builder.wait(Queue::tensor_stores, 0);
          }};
}

TestKernel cp_async() {
  return {1, counting(128), 128, [](const Rig& rig) {
            ir::Builder& builder = rig.builder;
            const SharedAddress buffer = rig.stage_input(512);
            builder.copy_async(buffer + scrambled_row(rig), rig.in + builder.lane() * 16, builder.lane() % 3 != 0);
            builder.commit(Queue::copies);
            builder.wait(Queue::copies, 0);
            builder.sync_block();
            store_shared_contents(rig, buffer, 512);
          }};
}

}  // namespace

std::map<std::string, TestKernel> probes() {
  std::map<std::string, TestKernel> all{
      {"shuffles", shuffles()},
      {"conversions", conversions()},
      {"cp-async", cp_async()},
      {"ldmatrix", ldmatrix(false)},
      {"ldmatrix-transposed", ldmatrix(true)},
      {"stmatrix", stmatrix(false)},
      {"stmatrix-transposed", stmatrix(true)},
      {"mma-f16", mma(DType::f16)},
      {"mma-bf16", mma(DType::bf16)},
      {"mma-tf32", mma(DType::f32)},
      {"bytes", bytes()},
      {"mma-e4m3", mma(DType::e4m3)},
      {"wgmma-e4m3", wgmma({.columns = 24, .row_bytes = 128, .a_in_registers = true, .dtype = DType::e4m3})},
      {"wgmma-e4m3-narrow", wgmma({.columns = 24, .row_bytes = 64, .dtype = DType::e4m3, .start = 50001.0F})},
      {"wgmma-registers-f16", wgmma({.columns = 24, .row_bytes = 128, .a_in_registers = true, .dtype = DType::f16})},
  };
  for (const int row_bytes : {32, 64, 128}) {
    all[fmt::format("wgmma-{}", row_bytes)] = wgmma({.columns = 24, .row_bytes = row_bytes});
    all[fmt::format("wgmma-transposed-{}", row_bytes)] =
        wgmma({.columns = row_bytes, .row_bytes = row_bytes, .transposed = true});
    all[fmt::format("tma-load-{}", row_bytes)] = tma_load(row_bytes);
    all[fmt::format("tma-store-{}", row_bytes)] = tma_store(row_bytes);
  }
  return all;
}

}  // namespace attnjit::test
