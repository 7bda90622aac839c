#include "schedule/choose.hpp"

#include <algorithm>

#include "attention/scores/staged_bias.hpp"
#include "schedule/search.hpp"
#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace attnjit::detail {
namespace {

// Enough to keep the memory busy.
constexpr int decode_warps = 8;

// Those of these tensors that move one element at a time.
std::vector<std::string_view> unaligned(const Request& request, std::vector<std::string_view> tensors) {
  std::erase_if(tensors, [&](std::string_view tensor) {
    return request.variant.is_aligned(tensor) || (request.pass == Pass::forward && tensor.starts_with('d'));
  });
  return tensors;
}

ScheduleKind choose_kind(const Request& request, const ir::TargetInfo& target, std::vector<std::string>& reasons) {
  std::string obstacle;
  if (const auto awkward = unaligned(request, {"q", "k", "v", "do"}); !awkward.empty()) {
    obstacle = fmt::format(
        "TMA can't load {}: it needs contiguous rows that start and end at multiples of 16 bytes, and no negative "
        "stride",
        join(awkward));
  }
  if (request.variant.has("page_table") && request.variant.tensors.at("page_table").strides != Strides::aligned) {
    obstacle = "TMA needs pages that are multiples of 16 keys, in pools under 16 GiB";
  }
  if (request.variant.kv_dtype != request.variant.dtype)
    obstacle = "k and v have to be widened, which the warps that compute do";
  if (request.schedule.block_h.value_or(1) > 1) obstacle = "TMA can't load the queries of several heads into one tile";
  if (request.variant.dtype == DType::f32) obstacle = "wgmma can't transpose floats, as V would need";
  if (!target.has(ir::Feature::tma))
    obstacle = fmt::format("{} has no wgmma, which the specialised schedule is built on", target.name);
  if (request.schedule.kind == ScheduleKind::specialised && !obstacle.empty()) {
    refuse("the specialised schedule is impossible: {}. Try --schedule cooperative.", obstacle);
  }
  if (obstacle.empty() && request.decode != Decode{}) obstacle = "decode needs smaller tiles than wgmma has";
  const ScheduleKind kind =
      request.schedule.kind.value_or(obstacle.empty() ? ScheduleKind::specialised : ScheduleKind::cooperative);
  if (obstacle.empty()) obstacle = fmt::format("{} has TMA and wgmma, and the strides suit them", target.name);
  reasons.push_back(fmt::format("{}: {}", name(kind), request.schedule.kind ? "as asked" : obstacle));
  return kind;
}

void explain_variant(const Request& request, const Tiling& tiling, std::vector<std::string>& reasons) {
  const attention::Variant& variant = request.variant;
  if (variant.dtype != variant.q_dtype)
    reasons.push_back(fmt::format("the target has no matmul for {}, so it is widened to bf16", name(variant.q_dtype)));
  if (tiling.block_h > 1)
    reasons.push_back(fmt::format("up to {} query heads of a KV head share each tile", tiling.block_h));
  if (tiling.splits == 0) reasons.emplace_back("each call splits the keys among as many blocks as fill the device");
  if (variant.deterministic) reasons.emplace_back("split, because atomic adds to dQ would come in any order");
  if (const auto awkward = unaligned(request, {"q", "k", "v", "o", "do", "dq", "dk", "dv"}); !awkward.empty()) {
    reasons.push_back(
        fmt::format("single elements are moved of {}, whose rows aren't contiguous and aligned to 16 bytes; of the "
                    "other tensors, 16 bytes",
                    join(awkward)));
  }
  if (variant.has("bias")) {
    reasons.emplace_back(attention::StagedBias::suits(variant, tiling.kind)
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

}  // namespace

Choice choose(const Request& request, const ir::TargetInfo& target) {
  Choice choice;
  const ScheduleKind kind = choose_kind(request, target, choice.reasons);
  choice.family = request.pass == Pass::forward ? &forward_family(kind) : &backward_family(kind);
  const Search search(request, target, *choice.family);
  const Schedule& wanted = request.schedule;
  search.check_ranges(wanted);

  const std::optional<std::string> problem = search.problem(search.overlay(wanted));
  const std::optional<Tiling> tiling = search.complete(wanted);
  if (!tiling) refuse("{}. {}", problem.value_or(""), search.suggestion(wanted));
  choice.tiling = *tiling;
  const int bytes = choice.family->budget(request.variant, *tiling, target).shared_bytes + kibibyte;
  if (kind == ScheduleKind::cooperative)
    choice.tiling.resident_blocks = std::max(std::min(target.shared_bytes / bytes, decode_warps / tiling->warps), 1);

  const Tiling& preferred = search.preferred();
  choice.reasons.push_back(fmt::format("the default for head_dim {} and {} rows is {}x{} on {} warps with {} stage(s)",
                                       request.variant.head_dim, request.length == Length::long_rows ? "long" : "short",
                                       preferred.block_m, preferred.block_n, preferred.warps, preferred.stages));
  if (problem) choice.reasons.push_back("changed to the nearest that works, because " + *problem);
  explain_variant(request, choice.tiling, choice.reasons);
  return choice;
}

}  // namespace attnjit::detail
