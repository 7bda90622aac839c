#include "attention/scores/stored_visibility.hpp"

#include <algorithm>

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

using ir::Value;

struct Bit {
  std::size_t word;
  int mask;
};

std::vector<Bit> bits_of(const tile::Layout& layout) {
  constexpr int width = StoredVisibility::word_bits;
  const std::vector<int> rows = layout.offsets(tile::Axis::row);
  const std::vector<int> columns = layout.offsets(tile::Axis::column);
  std::vector<Bit> bits;
  for (const tile::Offset element : layout.elements) {
    const auto row = std::ranges::find(rows, element.row) - rows.begin();
    const auto column = std::ranges::find(columns, element.column) - columns.begin();
    bits.push_back({static_cast<std::size_t>(row * ceil_div(std::ssize(columns), width) + column / width),
                    static_cast<int>(1U << column % width)});
  }
  return bits;
}

}  // namespace

std::vector<Value> StoredVisibility::pack(const tile::Layout& layout, const std::vector<Value>& visible) {
  const std::vector<Bit> bits = bits_of(layout);
  std::vector<Value> words(std::ranges::max(bits, {}, &Bit::word).word + 1, 0);
  for (std::size_t n = 0; n < bits.size(); ++n)
    words[bits[n].word] = words[bits[n].word] | select(visible[n], bits[n].mask, 0);
  return words;
}

std::vector<Value> StoredVisibility::unpack(const tile::Layout& layout, const std::vector<Value>& words) {
  std::vector<Value> visible;
  for (const auto [word, mask] : bits_of(layout)) visible.push_back((words[word] & mask) != 0);
  return visible;
}

}  // namespace attnjit::attention
