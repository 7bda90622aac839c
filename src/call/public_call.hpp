// The public structs of tensors, as lists by name.
#pragma once

#include <array>

#include "attnjit/backward.hpp"
#include "attnjit/forward.hpp"
#include "call/call.hpp"

namespace attnjit::detail {

/// Calls of one kind list the same names in the same order, and then the indexed tensors, each followed by the place
/// of its gradient. It is on the stack, and refers to the names in `tensors`.
class Call {
 public:
  explicit Call(const ForwardTensors& tensors);
  explicit Call(const BackwardTensors& tensors);
  /// That of `find_block_mask`.
  Call(const ForwardTensors& tensors, const Tensor& block_mask);

  /// With no tensors, but with places for so many indexed ones. It stands for any call of its kind.
  static Call signature(Pass pass, std::size_t indexed);

  operator CallTensors() const { return {storage_.tensors.data(), size_}; }

 private:
  void add(std::string_view name, const ConstTensor& view, Form form, Role role = Role::input,
           Presence presence = Presence::required);
  void add(const Extras& extras, const std::map<std::string, Tensor>& gradients);

  // Not initialised, since most of it is never used.
  union Storage {
    Storage() {}  // NOLINT(modernize-use-equals-default)
    std::array<NamedTensor, max_call_tensors> tensors;
  } storage_;
  std::size_t size_ = 0;
};

}  // namespace attnjit::detail
