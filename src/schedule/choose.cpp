#include "schedule/choose.hpp"

#include <algorithm>
#include <utility>

#include "attention/scores/staged_bias.hpp"
#include "schedule/families.hpp"
#include "schedule/search.hpp"
#include "support/text.hpp"

namespace attnjit::detail {
namespace {

using attention::KernelFamily;
using attention::Objection;
using attention::TensorId;

Objection why_no_default(const KernelFamily& family, const Request& request, const ir::TargetInfo& target) {
  if (Objection reservation = family.reservation != nullptr ? family.reservation(request) : std::nullopt)
    return reservation;
  if (!is_withheld(family.pass, family.kind, target)) return std::nullopt;
  return fmt::format("`attnjit verify` has not chosen the {} schedule", name(family.kind));
}

const KernelFamily& choose_family(const Request& request, const ir::TargetInfo& target,
                                  std::vector<std::string>& reasons) {
  const std::optional<ScheduleKind>& wanted = request.schedule.kind;
  std::vector<const KernelFamily*> candidates;
  std::ranges::copy_if(families, std::back_inserter(candidates),
                       [&](const KernelFamily* family) { return family->pass == request.variant.pass; });

  Objection passed_over;
  for (const KernelFamily* family : candidates) {
    const bool is_meant =
        target.has(family->meant_for) && (family->is_meant_for == nullptr || family->is_meant_for(request.variant));
    if (wanted ? family->kind != *wanted : !is_meant) continue;
    Objection objection = family->obstacle != nullptr ? family->obstacle(request, target) : std::nullopt;
    if (objection && wanted)
      refuse("the {} schedule is impossible: {}. Try --schedule {}.", name(*wanted), *objection,
             name(candidates.back()->kind));
    if (!objection && !wanted) objection = why_no_default(*family, request, target);
    if (!objection) {
      const std::string reason = passed_over.value_or(fmt::format("{} {}", target.name, family->advantage));
      reasons.push_back(fmt::format("{}: {}", name(family->kind), wanted ? "as asked" : reason));
      if (!family->is_proved)
        reasons.emplace_back("that code has never run on a GPU, where it is a default only after `attnjit verify`");
      return *family;
    }
    if (family->is_meant_for != nullptr) reasons.push_back(fmt::format("not {}: {}", name(family->kind), *objection));
    passed_over = objection;
  }
  refuse("{} has no {} schedule", name(request.variant.pass), name(wanted.value_or(candidates.back()->kind)));
}

void explain_variant(const attention::Variant& variant, Choice& choice) {
  const attention::Tiling& tiling = choice.tiling;
  std::vector<std::string>& reasons = choice.reasons;
  if (variant.dtype != variant.q_dtype) {
    const char* lacking = has_segments(variant, tiling) ? "batch invariance" : "the target";
    reasons.push_back(fmt::format("{} has no matmul for {}, so it is widened to bf16", lacking, name(variant.q_dtype)));
  }
  if (variant.has_chosen_keys())
    reasons.push_back(
        fmt::format("each query has its own keys, so a tile has up to {} heads of one query", tiling.block_m));
  if (tiling.packs_groups()) reasons.emplace_back("all query heads of a KV head share their tiles");
  if (tiling.block_h > 1)
    reasons.push_back(fmt::format("up to {} query heads of a KV head share each tile", tiling.block_h));
  if (tiling.splits == 0) {
    reasons.emplace_back(tiling.is_planned() ? "a small kernel reads the lengths, and cuts the call into work items"
                                             : "each call splits the keys among as many blocks as fill the device");
  }
  if (variant.deterministic && !variant.tiles_single_queries() && tiling.has_and_uses(attention::Switch::split))
    reasons.emplace_back("split, because atomic adds to dQ would come in any order");
  if (const auto awkward = variant.unaligned({TensorId::q, TensorId::q_rope, TensorId::k, TensorId::k_rope, TensorId::v,
                                              TensorId::o, TensorId::dout, TensorId::dq, TensorId::dk, TensorId::dv});
      !awkward.empty()) {
    reasons.push_back(
        fmt::format("pieces of 8 bytes or less are moved of {}, whose rows aren't contiguous and aligned to 16 bytes; "
                    "of the other tensors, 16 bytes",
                    join(awkward)));
  }
  if (variant.has(TensorId::bias)) {
    reasons.emplace_back(choice.family->stages_bias && attention::StagedBias::suits(variant) && tiling.block_h == 1
                             ? "TMA brings the bias through shared memory"
                             : "the bias is read by single elements; TMA needs the specialised schedule, q's type and "
                               "an aligned row for each query");
  }
  if (variant.traits.listed)
    reasons.emplace_back("the mask isn't one interval of positions, so a small kernel lists each tile's blocks");
  if (variant.key_width != variant.head_dim || variant.value_width != variant.head_dim_v) {
    reasons.push_back(fmt::format("tiles pad the head dims to {} and {}", variant.key_width, variant.value_width));
  }
  if (tiling.block_d < variant.value_width)
    reasons.push_back(
        fmt::format("outputs are computed in slices of {} columns, each with its own scores", tiling.block_d));
  if (!variant.ordinary_scale && !variant.softcap && variant.score_function.empty())
    reasons.emplace_back("the scale can't be folded into the softmax, and costs a multiply");
}

// Queries in fp8 can always be widened to bf16.
void check_type(const attention::Variant& variant, const ir::TargetInfo& target) {
  if (multiplies(target, natural_output(variant.dtype))) return;
  refuse("{} has no matrix instruction for {}; use {}", target.name, name(variant.q_dtype),
         multiplies(target, DType::bf16) ? "f16 or bf16" : "f16");
}

Choice choose_within_family(const Request& request, const ir::TargetInfo& target) {
  check_type(request.variant, target);
  Choice choice;
  choice.family = &choose_family(request, target, choice.reasons);
  const Search search(request, target, *choice.family);
  const Schedule& wanted = request.schedule;
  search.check_ranges(wanted);

  const std::optional<std::string> problem = search.problem(search.overlay(wanted));
  const std::optional<attention::Tiling> tiling = search.complete(wanted);
  if (!tiling) refuse("{}. {}", problem.value_or(""), search.suggestion(wanted));
  choice.tiling = *tiling;
  const attention::Tiling& preferred = search.preferred().tiling;
  choice.default_reason = search.preferred().reason;
  choice.reasons.push_back(fmt::format("the default for head_dim {} and {} rows is {}x{} on {} warps with {} stage(s)",
                                       request.variant.head_dim, request.length == Length::long_rows ? "long" : "short",
                                       preferred.block_m, preferred.block_n, preferred.warps, preferred.stages));
  if (problem) choice.reasons.push_back("changed to the nearest that works, because " + *problem);
  explain_variant(request.variant, choice);
  return choice;
}

std::optional<Choice> attempt(const Request& request, const ir::TargetInfo& target) try {
  return choose_within_family(request, target);
} catch (const UsageError&) {
  return std::nullopt;
}

}  // namespace

// A schedule that names no kind goes to the pass's last family if only that one can honour it, as with small tiles.
Choice choose(const Request& request, const ir::TargetInfo& target) try {
  return choose_within_family(request, target);
} catch (const UsageError&) {
  if (request.schedule.kind) throw;
  Request other = request;
  // Every family can read a v that is a view of k as it reads any other.
  if (std::exchange(other.variant.values_in_keys, false)) {
    if (std::optional<Choice> choice = attempt(other, target)) {
      choice->reasons.emplace(choice->reasons.begin(), "not latent: it lacks the schedule that was asked for");
      return *choice;
    }
  }
  for (const KernelFamily* family : families) {
    if (family->pass == request.variant.pass) other.schedule.kind = family->kind;
  }
  if (std::optional<Choice> choice = attempt(other, target)) {
    choice->reasons.front() =
        fmt::format("{}: only it has the schedule that was asked for", name(choice->family->kind));
    return *choice;
  }
  throw;
}

}  // namespace attnjit::detail
