#include "plan/choose.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "attention/split_keys.hpp"
#include "attention/staged_bias.hpp"
#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace attnjit::plan {
namespace {

using attention::max_splits;
constexpr int max_block_h = 64;
// Enough to keep the memory busy.
constexpr int decode_warps = 8;

// One of a schedule's four numbers, which may be any multiple of `step` up to `most`.
struct Field {
  std::string_view name;
  std::string_view flag;
  std::optional<int> Schedule::* wanted;
  int Tiling::* chosen;
  int step;
  int most;

  // The nearest to `centre` first, and of two as near the smaller.
  std::vector<int> values_around(int centre) const {
    std::vector<int> values;
    for (int value = step; value <= most; value += step) values.push_back(value);
    std::ranges::sort(values, {}, [&](int value) { return std::pair(std::abs(value - centre), value); });
    return values;
  }
};

// The search gives up the default of a later field sooner than that of an earlier one.
std::array<Field, 4> fields(ScheduleKind kind) {
  const int warp_step = kind == ScheduleKind::specialised ? ir::warps_per_warpgroup : 1;
  return {{{"block_m", "--block-m", &Schedule::block_m, &Tiling::block_m, 16, 512},
           {"warps", "--warps", &Schedule::warps, &Tiling::warps, warp_step, 16},
           {"block_n", "--block-n", &Schedule::block_n, &Tiling::block_n, 16, 256},
           {"stages", "--stages", &Schedule::stages, &Tiling::stages, 1, 8}}};
}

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
  if (!target.has(ir::Feature::warpgroups))
    obstacle = fmt::format("{} has no TMA and wgmma, as sm_90a has", target.name);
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

class Search {
 public:
  Search(const Request& request, const ir::TargetInfo& target, const KernelFamily& family)
      : request_(request),
        target_(target),
        family_(family),
        preferred_(family.preferred(request, target)),
        fields_(fields(preferred_.kind)) {
    for (const auto& [option, feature] : feature_switches) {
      if (target.has(feature)) preferred_.switches[option] = true;
    }
  }

  const Tiling& preferred() const { return preferred_; }

  void check_ranges(const Schedule& wanted) const {
    for (const Field& field : fields_) {
      const int value = (wanted.*field.wanted).value_or(field.step);
      if (value >= field.step && value <= field.most && value % field.step == 0) continue;
      refuse("{} is {}; the {} schedule takes {} to {}{}", field.name, value, name(preferred_.kind), field.step,
             field.most, field.step > 1 ? fmt::format(" in steps of {}", field.step) : "");
    }
    const bool forward = request_.pass == Pass::forward;
    if (const int splits = wanted.splits.value_or(1); splits != 1 && (!forward || splits < 0 || splits > max_splits)) {
      refuse("splits is {}; forward takes 1 to {} or 0 for automatic, and backward 1", splits, max_splits);
    }
    if (const int heads = wanted.block_h.value_or(1);
        heads != 1 && (!forward || heads > max_block_h || heads < 0 || !std::has_single_bit<unsigned>(heads))) {
      refuse("block_h is {}; forward takes a power of two up to {}, and backward 1", heads, max_block_h);
    }
    const int width = request_.variant.value_width;
    if (const int columns = wanted.block_d.value_or(preferred_.block_d); !is_slice(request_.variant, columns)) {
      refuse("block_d is {}; it must be at most 256, and be the padded head dim {} or divide it in multiples of {}",
             columns, width, tile::SharedTile::slab_columns(width, request_.variant.dtype));
    }
    for (const auto& [option, on] : wanted.switches) {
      if (preferred_.switches.contains(option)) continue;
      refuse("the {} {} schedule has no switch '{}'; it has {}", name(preferred_.kind), name(request_.pass), option,
             preferred_.switches.empty() ? "none" : join(preferred_.switches, ", ", [](const auto& entry) {
               return entry.first;
             }));
    }
  }

  // The defaults, overridden by what is wanted.
  Tiling overlay(const Schedule& wanted) const {
    Tiling tiling = preferred_;
    for (const Field& field : fields_) tiling.*field.chosen = (wanted.*field.wanted).value_or(tiling.*field.chosen);
    tiling.block_d = wanted.block_d.value_or(tiling.block_d);
    tiling.splits = wanted.splits.value_or(tiling.splits);
    tiling.block_h = wanted.block_h.value_or(std::gcd(tiling.block_h, tiling.block_m));
    for (const auto& [option, on] : wanted.switches) tiling.switches[option] = on;
    return tiling;
  }

  std::optional<std::string> problem(const Tiling& tiling) const {
    if (auto objection = family_.objection(request_.variant, tiling)) return objection;
    const attention::Budget budget = family_.budget(request_.variant, tiling, target_);
    const int head_dim = request_.variant.head_dim;
    if (budget.shared_bytes > target_.shared_bytes) {
      return fmt::format(
          "head_dim {} with block_m {}, block_n {} and {} stage(s) needs {} KiB of shared memory; {} has {} KiB",
          head_dim, tiling.block_m, tiling.block_n, tiling.stages, ceil_div(budget.shared_bytes, kibibyte),
          target_.name, target_.shared_bytes / kibibyte);
    }
    if (budget.registers > budget.register_limit) {
      return fmt::format(
          "head_dim {} with block_m {} and block_n {} on {} warps needs about {} registers a thread; there are {}",
          head_dim, tiling.block_m, tiling.block_n, tiling.warps, budget.registers, budget.register_limit);
    }
    return std::nullopt;
  }

  std::optional<Tiling> complete(const Schedule& wanted) const {
    Tiling tiling = overlay(wanted);
    return vary_fields(wanted, tiling, 0) ? std::optional(tiling) : std::nullopt;
  }

  // The smallest change to one of the wanted numbers that works.
  std::string suggestion(const Schedule& wanted) const {
    for (const Field& field : {fields_[2], fields_[3], fields_[0], fields_[1]}) {
      if (!(wanted.*field.wanted)) continue;
      for (const int value : field.values_around((wanted.*field.wanted).value_or(0))) {
        Schedule changed = wanted;
        changed.*field.wanted = value;
        if (complete(changed)) return fmt::format("Try {} {}.", field.flag, value);
      }
    }
    return "Leave the schedule open to get one that fits.";
  }

 private:
  bool vary_fields(const Schedule& wanted, Tiling& tiling, std::size_t index) const {
    if (index == fields_.size()) return vary_switches(wanted, tiling, tiling.switches.begin());
    const Field& field = fields_[index];
    if (wanted.*field.wanted) return vary_fields(wanted, tiling, index + 1);
    for (const int value : field.values_around(preferred_.*field.chosen)) {
      // More stages only take more memory.
      if (field.chosen == &Tiling::stages && value > preferred_.stages) continue;
      tiling.*field.chosen = value;
      if (vary_fields(wanted, tiling, index + 1)) return true;
    }
    return false;
  }

  bool vary_switches(const Schedule& wanted, Tiling& tiling, std::map<std::string, bool>::iterator option) const {
    if (option == tiling.switches.end()) return !problem(tiling);
    if (vary_switches(wanted, tiling, std::next(option))) return true;
    if (wanted.switches.contains(option->first)) return false;
    option->second = !option->second;
    if (vary_switches(wanted, tiling, std::next(option))) return true;
    option->second = !option->second;
    return false;
  }

  const Request& request_;
  const ir::TargetInfo& target_;
  const KernelFamily& family_;
  Tiling preferred_;
  std::array<Field, 4> fields_;
};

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

}  // namespace attnjit::plan
