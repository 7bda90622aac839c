// The rig builds a small kernel and runs it on a device, with one buffer of input and one of output.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "ir/builder.hpp"
#include "runtime/device.hpp"

namespace attnjit::test {

using Words = std::vector<std::uint32_t>;

/// A test's kernel is built with these builders, and with the addresses of its two buffers.
struct Rig {
  ir::ProgramBuilder& program;
  ir::Builder& builder;
  ir::Value in;
  ir::Value out;

  /// These load or store word `index` of each thread. In both buffers, the threads' words of one index lie together.
  ir::Value load(int index, ir::Type type = ir::Type::i32) const;
  void store(int index, const ir::Value& word) const;
  void store_all(const std::vector<ir::Value>& words, int first = 0) const;

  /// Copies the start of the input to a new shared buffer, and makes it ready for any kind of read.
  ir::SharedAddress stage_input(int bytes) const;
};

struct TestKernel {
  int warps = 1;
  Words input{};
  std::size_t output_words = 0;
  std::function<void(const Rig&)> body{};

  ir::Program build(std::string_view target = "sm_90a") const;

  /// Runs the kernel and returns its output, which starts as zeros.
  Words run(runtime::Device& device) const;
  Words simulate(std::string_view target = "sm_90a") const;
};

/// Fills words with random whole numbers from -4 to 3, whose products and sums are exact in any order.
Words small_numbers(std::size_t words, DType dtype);

/// Fills words with the 16-bit integers 0, 1, 2 and so on, two in each word.
Words counting(std::size_t words);

}  // namespace attnjit::test
