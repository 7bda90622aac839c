// The list of kernel families.
#pragma once

#include <array>

#include "attention/backward/cooperative/family.hpp"
#include "attention/backward/latent/family.hpp"
#include "attention/backward/specialised/family.hpp"
#include "attention/backward/tensor_memory/family.hpp"
#include "attention/forward/cooperative/family.hpp"
#include "attention/forward/latent/family.hpp"
#include "attention/forward/specialised/family.hpp"
#include "attention/forward/tensor_memory/family.hpp"

namespace attnjit::detail {

/// A problem's default is the first family of its pass that has nothing against it. The last takes every problem.
inline constexpr std::array families{
    &attention::latent_forward,         &attention::specialised_forward,  &attention::tensor_memory_forward,
    &attention::cooperative_forward,    &attention::latent_backward,      &attention::specialised_backward,
    &attention::tensor_memory_backward, &attention::cooperative_backward,
};

/// Returns whether a kind of schedule may run on this target only where it is asked for.
inline bool is_withheld(Pass pass, std::optional<ScheduleKind> kind, const ir::TargetInfo& target) {
  const auto is_unproved = [&](const attention::KernelFamily* family) {
    return family->pass == pass && family->kind == kind && !family->is_proved;
  };
  return target.withholds_unproved.at(static_cast<int>(pass)) && std::ranges::any_of(families, is_unproved);
}

}  // namespace attnjit::detail
