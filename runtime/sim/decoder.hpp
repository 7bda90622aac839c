// The matrix units read their operands through a table of every value, which is much faster than converting each.
#pragma once

#include <array>
#include <mutex>
#include <vector>

#include "ir/program.hpp"
#include "support/number_formats.hpp"

namespace attnjit::sim {

/// Does what `from_word` does, for one type of 8-bit or 16-bit float.
class Decoder {
 public:
  explicit Decoder(DType dtype) : bits_(size_of(dtype) == 1 ? 8 : 16), table_(table_of(dtype, bits_)) {}

  float operator()(ir::Word word, int index) const { return table_[word >> bits_ * index & ((1 << bits_) - 1)]; }

 private:
  static const float* table_of(DType dtype, int bits) {
    struct Table {
      std::once_flag filled;
      std::vector<float> values;
    };
    static std::array<Table, 16> tables;
    Table& table = tables.at(static_cast<std::size_t>(dtype));
    std::call_once(table.filled, [&] {
      for (std::uint32_t code = 0; code < 1U << bits; ++code) table.values.push_back(from_word(code, 0, dtype));
    });
    return table.values.data();
  }

  int bits_;
  const float* table_;
};

}  // namespace attnjit::sim
