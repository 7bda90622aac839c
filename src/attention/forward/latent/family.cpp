// The defaults of the latent forward, as measured on an H100, and the problems and tilings that it can take.
#include "attention/forward/latent/family.hpp"

#include "attention/forward/common/forward_tiles.hpp"
#include "attention/forward/latent/kernel.hpp"
#include "attention/forward/latent/shape.hpp"
#include "support/text.hpp"

namespace attnjit::attention {
namespace {

using namespace latent;

// With five buffers, each has more than a whole step to be refilled in.
constexpr int most_stages = 5;

Objection obstacle(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  if (!variant.values_in_keys || variant.value_width != value_width || variant.key_width < value_width)
    return "it needs head dims over 512 and 384, with a v that is a view of the first columns of k";
  if (!target.has(ir::Feature::wgmma)) return fmt::format("{} has no wgmma", target.name);
  if (!target.has(ir::Feature::tma)) return "the driver refuses its tensor maps";
  if (!target.has(ir::Feature::clusters)) return "it needs a driver for CUDA 12.1";
  if (size_of(variant.q_dtype) != 2 || (variant.kv_dtype != variant.q_dtype && !widens(variant)))
    return "it needs q in f16 or bf16, and k in the same type or with a kv_group_descale";
  if (variant.has(TensorId::k_rope) && !widens(variant)) return "it takes k_rope only with a kv_group_descale";
  if (widens(variant) && variant.head_dim_v != value_width) return "an 8-bit k must have 512 columns";
  if (const auto awkward = variant.unaligned({TensorId::k, TensorId::k_rope}); !awkward.empty())
    return fmt::format("the rows of {} must be contiguous, and start and end at multiples of 16 bytes", join(awkward));
  if (variant.has(TensorId::q_rope) && variant.head_dim_v != value_width) return "q_rope must start at column 512";
  return std::nullopt;
}

Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  const bool heavy = variant.has_heavy_scores() || variant.has(TensorId::mask);
  const bool is_decode = problem.decode != Decode{};
  // A cluster gains a percent or two if both its blocks have rows, and loses much if one has none. Packed queries may
  // hide decodes among their prefills, and a batch-invariant call doesn't say which it has.
  const bool fills_pairs =
      problem.large_groups ? !problem.decode.few_keys : !is_decode && !variant.has(TensorId::cu_seqlens_q);
  const bool gathers = variant.has_scattered_keys() || widens(variant);
  const bool pairs = fills_pairs && !gathers && !variant.batch_invariant;
  const Dealing dealing(problem);
  Tiling tiling{(pairs ? 2 : 1) * rows_in_block, keys_in_block, computing_warps,
                heavy || widens(variant) ? most_stages - 1 : most_stages, value_width};
  tiling.switches = {Pass::forward,
                     ScheduleKind::latent,
                     target,
                     {{Switch::query_in_registers, !heavy || widens(variant)},
                      {Switch::evict_first, is_decode && !variant.has_chosen_keys() && !gathers},
                      {Switch::prefetch_early, is_decode && dealing.planned}}};
  dealing.apply(tiling);
  return {tiling, pairs ? "two blocks have rows to share each load of the keys" : "a second block would not pay"};
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  if (tiling.block_m != rows_in_block && tiling.block_m != 2 * rows_in_block)
    return fmt::format("block_m is {}; the latent schedule takes 64, or 128 for a cluster of two blocks",
                       tiling.block_m);
  if (tiling.block_n != keys_in_block || tiling.warps != computing_warps || tiling.block_d != value_width)
    return "the latent schedule takes only a block_n of 64, a block_d of 512 and 12 warps";
  if (tiling.stages < 2 * halves || tiling.stages > most_stages)
    return fmt::format("stages is {}; the latent schedule takes 4 or 5, each for half of a block", tiling.stages);
  if (widens(variant) && (tiling.block_m > rows_in_block || tiling.uses(Switch::evict_first)))
    return "an 8-bit k needs a block_m of 64 and evict-first=off";
  if (tiling.block_m > rows_in_block && variant.has_scattered_keys())
    return "a cluster shares its keys through TMA, which needs pages that are multiples of 16 keys, in pools under 16 "
           "GiB";
  if (tiling.uses(Switch::prefetch_early) && variant.has_chosen_keys())
    return "prefetch-early can't be used with key_indices";
  if (tiling.uses(Switch::prefetch_early) && !tiling.uses(Switch::start_early))
    return "prefetch-early needs start-early";
  // Only the scorers' warps share out the rows.
  Tiling of_scores = tiling;
  of_scores.warps = tiling.block_m / tile::square;
  return forward_objection(variant, of_scores);
}

}  // namespace

constinit const KernelFamily latent_forward{
    .pass = Pass::forward,
    .kind = ScheduleKind::latent,
    .warp_step = ir::warps_per_warpgroup,
    .advantage = "has TMA and wgmma, and v is a view of k",
    .is_meant_for = [](const Variant& variant) { return variant.values_in_keys; },
    .obstacle = obstacle,
    .preferred = preferred,
    .objection = objection,
    .budget = latent_forward_budget,
    .build = build_latent_forward,
};

}  // namespace attnjit::attention
