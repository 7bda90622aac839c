#include "tuning/neighbours.hpp"

#include "schedule/families.hpp"
#include "schedule/generated.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace attnjit::detail {
namespace {

Schedule overlay(Schedule base, const Schedule& top) {
  if (top.kind) base.kind = top.kind;
  for (const auto field : {&Schedule::block_m, &Schedule::block_n, &Schedule::block_d, &Schedule::block_h,
                           &Schedule::warps, &Schedule::stages, &Schedule::splits}) {
    if (top.*field) base.*field = top.*field;
  }
  for (const auto& [option, on] : top.switches) base.switches[option] = on;
  return base;
}

std::vector<Schedule> changes(const Request& request, const ir::TargetInfo& target, const Schedule& centre) {
  std::vector<Schedule> all;
  const auto vary = [&](std::optional<int> Schedule::* field, std::initializer_list<int> steps) {
    const int now = (centre.*field).value_or(1);
    for (const int step : steps) all.emplace_back().*field = now + step;
    for (const int value : {now * 2, now / 2}) all.emplace_back().*field = value;
  };
  for (const auto& [option, on] : centre.switches) {
    if (!attention::find_switch(option)->costs_accuracy) all.emplace_back().switches[option] = !on;
  }
  vary(&Schedule::block_n, {-16, 16, -32, 32, 48, 64});
  vary(&Schedule::block_m, {-64, 64});
  vary(&Schedule::stages, {1, -1});
  vary(&Schedule::warps, {});
  vary(&Schedule::block_h, {});
  vary(&Schedule::block_d, {});
  if (request.variant.pass == Pass::forward) all.emplace_back().block_h = centre.block_h == 0 ? 1 : 0;
  // A fixed number of splits would only suit this shape, and batch invariance means less without automatic ones.
  if (!request.variant.batch_invariant) all.emplace_back().splits = centre.splits == 0 ? 1 : 0;
  for (const attention::KernelFamily* family : families) {
    if (family->pass == request.variant.pass && !is_withheld(family->pass, family->kind, target))
      all.emplace_back().kind = family->kind;
  }
  return all;
}

std::optional<Schedule> completed(Request request, const ir::TargetInfo& target, const Schedule& wanted) try {
  request.schedule = overlay(wanted, request.schedule);
  return Generated(request, target).schedule;
} catch (const UsageError&) {
  return std::nullopt;
}

}  // namespace

std::vector<Schedule> neighbours(const Request& request, const ir::TargetInfo& target, const Schedule& centre) {
  const std::vector<Schedule> all = changes(request, target, centre);
  std::vector<std::optional<Schedule>> found(all.size());
  in_parallel(all.size(), [&](std::size_t n) {
    found[n] = completed(request, target, overlay(centre, all[n]));
    if (!found[n]) found[n] = completed(request, target, overlay({.kind = centre.kind}, all[n]));
  });
  std::vector<Schedule> result;
  for (const std::optional<Schedule>& schedule : found) {
    if (schedule) result.push_back(*schedule);
  }
  return result;
}

}  // namespace attnjit::detail
