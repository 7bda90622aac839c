#include "attention/scores/dropout.hpp"

#include "support/error.hpp"

namespace attnjit::attention {
namespace {

using Words = std::array<Value, 4>;

// This is the random number generator Philox4x32-7, of Salmon, Moraes, Dror and Shaw (2011).
Words philox(Words counter, std::array<Value, 2> key) {
  constexpr int rounds = 7;
  const auto constant = [](std::uint32_t bits) { return Value(static_cast<int>(bits)); };
  for (int round = 0; round < rounds; ++round) {
    const Value first = multiply_wide(counter[0], constant(0xD2511F53));
    const Value second = multiply_wide(counter[2], constant(0xCD9E8D57));
    counter = {narrow(second >> 32) ^ (counter[1] ^ key[0]), narrow(second),
               narrow(first >> 32) ^ (counter[3] ^ key[1]), narrow(first)};
    key = {key[0] + constant(0x9E3779B9), key[1] + constant(0xBB67AE85)};
  }
  return counter;
}

// One call of Philox serves the 4×4 elements whose rows, and whose keys, differ only in these bits. A lane of mma.sync
// or wgmma holds half of those elements, both in S and in its transpose.
constexpr int group_bits = 0b1001;

// Returns `coordinate & mask`. The lane's part of the coordinate and the register's constant part are masked
// separately, so that all registers share the arithmetic for the first.
Value bits_of(const Value& coordinate, int mask) {
  const auto [varying, constant] = split_constant(coordinate);
  ensure((possible_bits(varying) & constant & (tile::square - 1)) == 0, "a coordinate carries within a square");
  return (varying & mask) + (static_cast<int>(constant) & mask);
}

// Returns the call's seed or offset as two 32-bit words, after adding the tensor of the same name if there is one.
std::array<Value, 2> read_number(const KernelContext& context, TensorId tensor) {
  Value number = context.number(name_of(tensor), ir::Type::i64);
  ir::Builder& builder = context.builder;
  if (context.variant.has(tensor))
    number = number + builder.broadcast(load_element(builder, TensorArguments(context, tensor).data, DType::i64, true));
  return {narrow(number), narrow(number >> 32)};
}

}  // namespace

Dropout::Dropout(const KernelContext& context) : on_(context.variant.dropout) {
  if (!on_) return;
  scale_ = context.number("dropout_scale", ir::Type::f32);
  threshold_ = context.number("dropout_threshold", ir::Type::i32);
  seed_ = read_number(context, TensorId::seed);
  offset_ = read_number(context, TensorId::offset);
}

std::vector<Value> Dropout::kept(const ScoreBlock& scores) const {
  std::vector<Value> result(on_ ? 0 : scores.tile.registers().size(), true);
  if (!on_) return result;
  const Words stream = philox({offset_[0], offset_[1], scores.head.sequence.batch, scores.head.index}, seed_);
  ScoreBlock aligned = scores;
  aligned.corner = {scores.corner.query & -tile::square, scores.corner.key & -tile::square};
  for (const auto& [row, key] : aligned.positions()) {
    const Words words = philox({bits_of(key, ~group_bits), bits_of(row, ~group_bits), stream[0], stream[1]}, seed_);
    const Value odd = bits_of(row, 1) != 0;
    const Value word = select(bits_of(row, 8) != 0, select(odd, words[3], words[2]), select(odd, words[1], words[0]));
    result.push_back(!within(rotate_left(word, bits_of(key, 1) * 8 + bits_of(key, 8) * 2), threshold_));
  }
  return result;
}

}  // namespace attnjit::attention
