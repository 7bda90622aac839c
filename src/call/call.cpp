#include "call/call.hpp"

#include "support/error.hpp"

namespace attnjit::detail {

runtime::Region NamedTensor::region() const {
  if (empty()) return {.name = name};
  const auto start = reinterpret_cast<std::uintptr_t>(view.data);
  runtime::Region region{name, start, start + size_of(view.dtype), is_output()};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? region.begin : region.end) += reach;
  }
  return region;
}

const NamedTensor& entry_of(CallTensors tensors, const attention::AnyTensor& id) {
  const auto found = std::ranges::find(tensors, id, &NamedTensor::id);
  if (found == tensors.end()) internal_error("this call has no place for {}", name_of(id));
  return *found;
}

const NamedTensor* find(CallTensors tensors, TensorId id) {
  const auto found = std::ranges::find_if(tensors, [&](const NamedTensor& tensor) { return tensor.is(id); });
  return found != tensors.end() && found->view.given() ? &*found : nullptr;
}

}  // namespace attnjit::detail
