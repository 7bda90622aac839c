// Builds a small kernel and runs it on a device, with one buffer in and one out.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "ir/builder.hpp"
#include "runtime/device.hpp"

namespace attnjit::test {

using Words = std::vector<std::uint32_t>;

/// What a test's kernel is built with.
struct Rig {
  ir::ProgramBuilder& program;
  ir::Builder& builder;
  ir::Value in;
  ir::Value out;

  /// Word `index` of each thread, where word n of all threads lie together.
  ir::Value load(int index, ir::Type type = ir::Type::i32) const;
  void store(int index, const ir::Value& word) const;
  void store_all(const std::vector<ir::Value>& words, int first = 0) const;

  /// A shared buffer that holds the start of the input, ready for any kind of read.
  ir::SharedAddress stage_input(int bytes) const;
};

struct TestKernel {
  int warps = 1;
  Words input{};
  std::size_t output_words = 0;
  std::function<void(const Rig&)> body{};

  ir::Program build(std::string_view target = "sm_90a") const;

  /// The output starts as zeros.
  Words run(runtime::Device& device) const;
  Words simulate(std::string_view target = "sm_90a") const;
};

/// Whole numbers from -4 to 3, whose products and sums are exact in any order.
Words small_numbers(std::size_t words, DType dtype);

/// Pairs of the 16-bit integers 0, 1, 2, …
Words counting(std::size_t words);

}  // namespace attnjit::test
