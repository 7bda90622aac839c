#include "attention/forward/common/forward_tiles.hpp"

#include <fmt/core.h>

namespace attnjit::attention {

Dealing::Dealing(const Problem& problem) {
  const Variant& variant = problem.variant;
  // All lists are equally long, which leaves nothing to plan.
  if (variant.has_chosen_keys()) {
    splits = !variant.batch_invariant;
    return;
  }
  const bool paged = variant.has(TensorId::page_table);
  const bool is_decode = problem.decode != Decode{};
  splits = variant.batch_invariant || paged || is_decode || problem.few_queries;
  // Planning takes a kernel of its own. That doesn't pay if no sequence can be much longer than the others, nor in a
  // decode that is over almost at once. Packed queries need a small kernel anyway, so there every walk must be quick
  // too.
  const bool quick_walks = problem.length == Length::short_rows && variant.key_width <= 128;
  const bool brief = problem.decode.few_keys && (quick_walks || !variant.has(TensorId::cu_seqlens_q));
  const bool uneven = variant.has_lengths() && (paged || problem.length == Length::long_rows) && !brief;
  planned = variant.batch_invariant || (splits && uneven);

  // Heads whose mask functions differ would make each other visit blocks that they can't see.
  if (!(splits || problem.usable_hints().grouped_heads) || variant.dropout || variant.traits.mask_by_head) return;
  if (is_decode) block_h = problem.decode.heads;
  if (!variant.traits.listed && (is_decode || !variant.has(TensorId::bias))) block_h = 0;
}

void Dealing::apply(Tiling& tiling) const {
  tiling.splits = splits ? 0 : 1;
  tiling.block_h = block_h;
  tiling.switches.set(Switch::work_items, planned);
}

bool suits_small_tiles(const Problem& problem) {
  const Variant& variant = problem.variant;
  const Hints hints = problem.usable_hints();
  return hints.has_tiny_keys() && hints.short_queries > 0 &&
         std::max(variant.key_width, variant.value_width) * size_of(variant.dtype) <= 384;
}

Objection forward_objection(const Variant& variant, const Tiling& tiling) {
  if (!tiling.packs_groups() && tiling.block_m % tiling.block_h != 0)
    return fmt::format("block_m {} is no multiple of block_h {}", tiling.block_m, tiling.block_h);
  if (tiling.block_h != 1 && variant.dropout) return "heads can't share a tile with dropout";
  if (tiling.packs_groups() && variant.traits.listed)
    return "a mask whose blocks have to be listed needs a block_h of 1 or more";
  if (variant.has_chosen_keys() && tiling.uses(Switch::work_items)) return "work-items can't be used with key_indices";
  if (tiling.uses(Switch::work_items) && tiling.splits != 0) return "work-items needs splits=0";
  if (has_segments(variant, tiling) && !tiling.is_planned()) return "batch_invariant with splits=0 needs work-items=on";
  if (is_fp8(variant.dtype) && tiling.block_n % (2 * tile::square) != 0)
    return fmt::format("block_n is {}; fp8 needs a multiple of 32", tiling.block_n);
  if (tiling.block_m % (tile::square * tiling.warps) != 0) {
    return fmt::format("block_m {} is no multiple of {} rows for each of {} warps", tiling.block_m, tile::square,
                       tiling.warps);
  }
  return std::nullopt;
}

}  // namespace attnjit::attention
