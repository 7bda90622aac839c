// Sums and extremes across the lanes and warps of the small kernels that plan a call's work.
#pragma once

#include "ir/builder.hpp"

namespace attnjit::attention {

struct RunningSum {
  /// `before` is the sum over the lanes before this one, and `total` the sum over the whole warp.
  ir::Value before;
  ir::Value total;
};

inline RunningSum running_sum(ir::Builder& builder, const ir::Value& term) {
  RunningSum sum{0, term};
  for (int bit = 1; bit < builder.target().lanes; bit *= 2) {
    const ir::Value other = builder.shuffle_xor(sum.total, bit);
    sum = {sum.before + select((builder.lane() & bit) != 0, other, 0), sum.total + other};
  }
  return sum;
}

inline ir::Value over_warp(ir::Builder& builder, const ir::Value& value, ir::Combine combine) {
  return over_lanes(builder, value, builder.target().lanes - 1, combine);
}

/// Combines values over a whole thread block, whose number of warps must be a power of two. Each call synchronises the
/// block.
class BlockExchange {
 public:
  explicit BlockExchange(ir::Builder& builder)
      : builder_(builder), places_(builder.shared_buffer("exchange", place_bytes * builder.warps(), place_bytes)) {}

  /// Combines an integer over all threads, and gives each the result.
  ir::Value operator()(const ir::Value& value, ir::Combine combine) const {
    const ir::Value own = widen(over_warp(builder_, value, combine));
    builder_.sync_block();
    builder_.in_lanes(builder_.lane() == 0, [&] {
      builder_.store_shared(places_ + builder_.warp() * place_bytes, {narrow(own), narrow(own >> 32)});
    });
    builder_.sync_block();
    const auto words = builder_.load_shared(place_of_lane(), ir::Type::i32, place_bytes);
    const ir::Value each = value.type() == ir::Type::i64 ? concatenate(words[0], words[1]) : words[0];
    return builder_.broadcast(over_lanes(builder_, each, builder_.warps() - 1, combine));
  }

  /// After a sum of i32 values, returns the part of that sum which came from the warps before this one.
  ir::Value earlier_warps() const {
    const ir::Value each = builder_.load_shared(place_of_lane(), ir::Type::i32, 4)[0];
    return sum_over_lanes(builder_, select(builder_.lane() < builder_.warp(), each, 0));
  }

 private:
  static constexpr int place_bytes = 8;

  ir::SharedAddress place_of_lane() const { return places_ + builder_.lane() % builder_.warps() * place_bytes; }

  ir::Builder& builder_;
  ir::SharedAddress places_;
};

}  // namespace attnjit::attention
