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

/// Works as `BlockExchange` does, but on several 32-bit values at once, for the price of synchronising once.
class BatchExchange {
 public:
  /// `most` is the largest number of values in one call.
  BatchExchange(ir::Builder& builder, int most)
      : builder_(builder), places_(builder.shared_buffer("totals", 4 * most * builder.warps(), 4)) {}

  /// Combines each value over all threads in its own way, and gives every thread the results.
  std::vector<ir::Value> operator()(std::vector<ir::Value> values, const std::vector<ir::Combine>& ways) const {
    for (std::size_t n = 0; n < values.size(); ++n) values[n] = over_warp(builder_, values[n], ways[n]);
    values = publish(values);
    for (std::size_t n = 0; n < values.size(); ++n)
      values[n] = builder_.broadcast(over_lanes(builder_, values[n], builder_.warps() - 1, ways[n]));
    return values;
  }

  /// Returns the running sum of each term over the threads of the block.
  std::vector<RunningSum> running_sums(std::vector<ir::Value> terms) const {
    std::vector<RunningSum> sums;
    for (ir::Value& term : terms) term = sums.emplace_back(running_sum(builder_, term)).total;
    terms = publish(terms);
    const int warp_bits = builder_.warps() - 1;
    for (std::size_t n = 0; n < terms.size(); ++n) {
      const ir::Value earlier = select((builder_.lane() & warp_bits) < builder_.warp(), terms[n], 0);
      sums[n].before = sums[n].before + over_lanes(builder_, earlier, warp_bits);
      sums[n].total = over_lanes(builder_, terms[n], warp_bits);
    }
    return sums;
  }

 private:
  /// Takes each warp's values, and gives lane l those of warp `l % warps`.
  std::vector<ir::Value> publish(std::vector<ir::Value> values) const {
    const auto place = [&](int n, const ir::Value& warp) { return places_ + (n * builder_.warps() + warp) * 4; };
    builder_.sync_block();
    builder_.in_lanes(builder_.lane() == 0, [&] {
      for (int n = 0; n < std::ssize(values); ++n) builder_.store_shared(place(n, builder_.warp()), {values[n]});
    });
    builder_.sync_block();
    for (int n = 0; n < std::ssize(values); ++n)
      values[n] = builder_.load_shared(place(n, builder_.lane() % builder_.warps()), values[n].type(), 4)[0];
    return values;
  }

  ir::Builder& builder_;
  ir::SharedAddress places_;
};

}  // namespace attnjit::attention
