// The fixed sizes of the latent forward kernel.
#pragma once

#include "attention/problem/variant.hpp"
#include "ir/target.hpp"

namespace attnjit::attention::latent {

/// A thread block computes this many rows, since their output fills half of a multiprocessor's registers.
constexpr int rows_in_block = 64;
constexpr int keys_in_block = 64;

/// The values are cut into two halves, each of which one warpgroup sums.
constexpr int halves = 2;
constexpr int half_width = 256;
constexpr int value_width = halves * half_width;
/// A key's tail is the columns that follow its value.
constexpr int tail_width = 64;
inline bool has_tails(const Variant& variant) { return variant.key_width > value_width; }

/// An 8-bit cache is widened by this many warps.
constexpr int widening_warps = 2;
inline bool widens(const Variant& variant) { return variant.has(TensorId::kv_group_descale); }

/// The warps that compute are a warpgroup for the scores, and one for each half.
constexpr int computing_warps = (1 + halves) * ir::warps_per_warpgroup;

}  // namespace attnjit::attention::latent
