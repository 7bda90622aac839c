// The parts of the public vocabulary that every layer shares: names of options, and shapes.
#include <algorithm>
#include <array>

#include "attnjit/config.hpp"
#include "attnjit/tensor.hpp"
#include "attnjit/version.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace {

constexpr auto passes =
    std::to_array<Spelling<Pass>>({{Pass::forward, "forward", "fwd"}, {Pass::backward, "backward", "bwd"}});

constexpr auto aligns = std::to_array<Spelling<Align>>({
    {Align::bottom_right, "bottom-right", "lower-right"},
    {Align::top_left, "top-left", "upper-left"},
});

constexpr auto schedule_kinds = std::to_array<Spelling<ScheduleKind>>({
    {ScheduleKind::cooperative, "cooperative"},
    {ScheduleKind::specialised, "specialised", "specialized"},
    {ScheduleKind::latent, "latent"},
    {ScheduleKind::tensor_memory, "tensor-memory"},
});

constexpr auto stride_classes =
    std::to_array<Spelling<Strides>>({{Strides::aligned, "aligned"}, {Strides::any, "any"}});

}  // namespace

std::string_view version() { return ATTNJIT_VERSION; }

Pass parse_pass(std::string_view text) { return parse_spelling("pass", text, passes); }
Align parse_align(std::string_view text) { return parse_spelling("alignment", text, aligns); }
ScheduleKind parse_schedule_kind(std::string_view text) { return parse_spelling("schedule", text, schedule_kinds); }

Strides parse_strides(std::string_view text) { return parse_spelling("strides", text, stride_classes); }

std::string_view name(Strides strides) { return spell("strides", strides, stride_classes); }
std::string_view name(Pass pass) { return spell("pass", pass, passes); }
std::string_view name(Align align) { return spell("alignment", align, aligns); }
std::string_view name(ScheduleKind kind) { return spell("schedule", kind, schedule_kinds); }

Dims::Dims(std::span<const std::int64_t> values) : rank_(static_cast<int>(values.size())) {
  if (values.size() > max_rank) refuse("a tensor has {} axes; at most {} are allowed", values.size(), max_rank);
  std::ranges::copy(values, values_.begin());
}

Dims Dims::swapped(int first, int second) const {
  if (std::min(first, second) < 0 || std::max(first, second) >= rank_) {
    refuse("can't exchange axes {} and {} of a tensor with {} axes", first, second, rank_);
  }
  Dims result = *this;
  std::swap(result[first], result[second]);
  return result;
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[axis], 1), &stride)) {
      refuse("a tensor of shape [{}] has more than 2^63 elements", join(shape));
    }
  }
  return strides;
}

}  // namespace attnjit
