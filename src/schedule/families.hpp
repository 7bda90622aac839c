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

/// Returns whether a family may run on this target only where it is asked for.
inline bool is_withheld(const attention::KernelFamily& family, const ir::TargetInfo& target) {
  return !family.is_proved && target.withholds_unproved.at(static_cast<int>(family.pass));
}

}  // namespace attnjit::detail
