#include "call/public_call.hpp"

#include <memory>

#include "call/request.hpp"
#include "expr/tokens.hpp"
#include "support/error.hpp"

namespace attnjit::detail {

// Every launch comes through here for each tensor, so the entry is built in place, with no copy of the view between.
void Call::add(const attention::AnyTensor& id, std::string_view name, const auto& view, attention::Role role) {
  new (&storage_.tensors.at(size_++)) NamedTensor{id, name, {view.data, view.dtype, view.shape, view.strides}, role};
}

void Call::add(Job job, TensorId id, const auto& view) {
  attention::Role role = attention::describe(id).role_in(job);
  // find_block_mask takes forward's struct, and has no use for its v and its outputs.
  if (role.presence == Presence::never && job == Job::block_mask) return;
  // Any other tensor that the job doesn't take must get into the problem's class, where it is refused.
  if (role.presence == Presence::never) role.presence = Presence::extra;
  add(id, name_of(id), view, role);
}

void Call::add_fields(Job job, const auto& tensors) {
  attention::for_each_field(tensors, [&](TensorId id, const auto& view) { add(job, id, view); });
}

void Call::add_function_tensor(std::size_t index, std::string_view name, const ConstTensor& view,
                               const Tensor& gradient) {
  add(FunctionTensor{index}, name, view, {Presence::extra, Access::read});
  add(FunctionTensor{index, true}, name, gradient, {Presence::extra, Access::write});
}

void Call::add_function_tensors(const Extras& extras, const std::map<std::string, Tensor>& gradients) {
  check_indexed_count(extras.tensors.size());
  for (const auto& [name, gradient] : gradients) {
    if (!extras.tensors.contains(name))
      refuse("a gradient is wanted of '{}', which is not among the extras' tensors", expr::printable(name));
  }
  std::size_t index = 0;
  for (const auto& [name, view] : extras.tensors) {
    if (!view.given()) refuse("the tensor '{}' has no axes; a single number has shape [1]", expr::printable(name));
    const auto gradient = gradients.find(name);
    add_function_tensor(index++, name, view, gradient == gradients.end() ? Tensor{} : gradient->second);
  }
}

Call::Call(const ForwardTensors& tensors) {
  add_fields(Job::forward, tensors);
  add_function_tensors(tensors.extras);
}

Call::Call(const BackwardTensors& tensors) {
  add_fields(Job::backward, tensors);
  add_function_tensors(tensors.extras, tensors.gradients);
}

Call::Call(const MergeTensors& tensors) { add_fields(Job::merge, tensors); }

Call::Call(const AppendTensors& tensors) { add_fields(Job::append, tensors); }

Call::Call(const ForwardTensors& tensors, const Tensor& block_mask) {
  add(Job::block_mask, TensorId::found_block_mask, block_mask);
  add_fields(Job::block_mask, tensors);
  add_function_tensors(tensors.extras);
}

Call Call::signature(Pass pass, std::size_t indexed) {
  Call call = pass == Pass::forward ? Call(ForwardTensors{}) : Call(BackwardTensors{});
  for (std::size_t index = 0; index < std::min(indexed, FunctionTensor::most); ++index)
    call.add_function_tensor(index, {}, {}, {});
  return call;
}

}  // namespace attnjit::detail
