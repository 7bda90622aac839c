#include "attention/forward/common/forward_tiles.hpp"

namespace attnjit::attention {

Objection forward_objection(const Variant& variant, const Tiling& tiling) {
  if (tiling.block_m % tiling.block_h != 0)
    return fmt::format("block_m {} is no multiple of block_h {}", tiling.block_m, tiling.block_h);
  if (tiling.block_h > 1 && variant.keeps_heads_apart())
    return "heads can't share a tile with dropout, a mask tensor, a block mask or a mask function that reads h";
  if (is_fp8(variant.dtype) && tiling.block_n % (2 * tile::square) != 0)
    return fmt::format("block_n is {}; fp8 needs a multiple of 32", tiling.block_n);
  if (variant.dtype != variant.q_dtype && tiling.uses(Switch::query_in_registers))
    return "queries that are widened need query-in-registers=off";
  if (tiling.block_m % (tile::square * tiling.warps) != 0) {
    return fmt::format("block_m {} is no multiple of {} rows for each of {} warps", tiling.block_m, tile::square,
                       tiling.warps);
  }
  return std::nullopt;
}

}  // namespace attnjit::attention
