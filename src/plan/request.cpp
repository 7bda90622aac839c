#include "plan/request.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/text.hpp"

namespace attnjit::plan {
namespace {

constexpr std::array head_dims{32, 64, 96, 128, 192, 256};

}  // namespace

Request::Request(const Config& config, Pass pass, const ProblemClass& problem)
    : pass(pass), length(problem.length), schedule(config.schedule) {
  if (config.dtype != DType::f16 && config.dtype != DType::bf16) {
    refuse("dtype is {}; attention takes f16 or bf16", name(config.dtype));
  }
  if (std::ranges::find(head_dims, config.head_dim) == head_dims.end()) {
    refuse("head_dim is {}; use one of {}", config.head_dim, join(head_dims));
  }
  const float scale = scale_of(config);
  if (!std::isfinite(scale)) refuse("scale is {}; it must be a finite float32", scale);
  variant = {.dtype = config.dtype,
             .head_dim = config.head_dim,
             .mask = config.mask,
             .ordinary_scale = scale >= 0x1p-60F && scale <= 0x1p60F,
             .strides = problem.strides,
             .deterministic = config.deterministic && pass == Pass::backward};
}

float scale_of(const Config& config) {
  return config.scale.value_or(static_cast<float>(1 / std::sqrt(config.head_dim)));
}

}  // namespace attnjit::plan
