#include "call/validate.hpp"

#include "call/classify.hpp"
#include "call/request.hpp"
#include "call/shapes.hpp"
#include "call/tensor_checks.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace attnjit::detail {
namespace {

void check_presence(const NamedTensor& tensor, const attention::Variant& variant) {
  const bool given = tensor.view.given();
  if (!given && tensor.view.data != nullptr && tensor.role.presence != Presence::required)
    refuse("{} has data but no shape; a single number has shape [1]", tensor.name);
  if (!given && tensor.role.presence == Presence::required) refuse("{} is missing", tensor.name);
  if (tensor.role.presence == Presence::extra && variant.has(tensor.info().id) != given)
    refuse("this plan was made {} {}; compile one for classify(tensors)", given ? "without" : "with", tensor.name);
}

void check_function_tensors(CallTensors tensors, const IndexedClasses& planned) {
  auto wanted = planned.begin();
  bool same = true;
  for (const NamedTensor& tensor : tensors) {
    if (tensor.is_built_in() || tensor.is_output() || !tensor.view.given()) continue;
    const ConstTensor& view = tensor.view;
    const NamedTensor& gradient = entry_of(tensors, gradient_of(tensor.id));
    same = same && wanted != planned.end() && wanted->first == tensor.name &&
           wanted->second == IndexedClass{view.dtype, view.shape.rank(), gradient.view.given()};
    if (same) ++wanted;
    if (!same || !gradient.view.given()) continue;
    if (gradient.view.dtype != view.dtype || gradient.view.shape != view.shape) {
      refuse("the gradient of {} must be {} of shape [{}], as that tensor is", tensor.name, name(view.dtype),
             join(view.shape));
    }
    check_gradient_rows(gradient);
  }
  if (!same || wanted != planned.end())
    refuse("the functions' tensors aren't those that this plan was made for; compile one for classify(tensors)");
}

void check_shapes(CallTensors tensors, const attention::Variant& variant, const Config& config) {
  if (variant.job == Job::merge) return check_merge_shapes(tensors);
  if (variant.job == Job::append) return check_append_shapes(tensors);
  check_attention_shapes(tensors, variant, config);
}

void check_class(const NamedTensor& tensor, CallTensors all, const attention::Variant& variant) {
  const TensorId id = tensor.info().id;
  if (!tensor.info().is_matrix() && tensor.role.presence != Presence::extra) return;
  const TensorClass given = classify(tensor, all);
  const TensorClass planned =
      tensor.info().is_matrix()
          ? TensorClass{variant.dtype_of(id), variant.is_aligned(id) ? Strides::aligned : Strides::any}
          : variant.tensors.at(id);
  if (planned.strides == Strides::aligned && given.strides != Strides::aligned) {
    if (id == TensorId::page_table)
      refuse(
          "this plan needs pages that are multiples of 16 keys, in pools under 16 GiB; compile one for "
          "classify(tensors)");
    refuse(
        "{} starts at {} with strides [{}], but this plan needs contiguous rows at multiples of 16 bytes; compile one "
        "for classify(tensors)",
        tensor.name, tensor.view.data, join(tensor.view.strides));
  }
  if (given.dtype != planned.dtype || (planned.one_row && !given.one_row)) {
    refuse("{} is {} of shape [{}], unlike the one that this plan was made for; compile one for classify(tensors)",
           tensor.name, name(given.dtype), join(tensor.view.shape));
  }
}

}  // namespace

void check_classes(const attention::Variant& variant) {
  bool all_known = true;
  for (const auto& [id, kind] : variant.tensors) {
    const attention::TensorInfo& tensor = attention::describe(id);
    if (tensor.is_in(variant.job) && !tensor.is_matrix()) check_type(tensor, kind.dtype, variant);
    all_known &= tensor.is_in(variant.job);
  }
  if (!all_known) refuse_unknown_tensor();
}

void validate(CallTensors tensors, const attention::Variant& variant, const Config& config) {
  for (const NamedTensor& tensor : tensors) {
    if (tensor.view.given()) check_memory(tensor);
    if (tensor.is_built_in()) check_presence(tensor, variant);
  }
  for (const NamedTensor& tensor : tensors) {
    if (tensor.is_built_in() && tensor.view.given()) check_type(tensor.info(), tensor.view.dtype, variant);
  }
  check_function_tensors(tensors, variant.indexed);
  check_shapes(tensors, variant, config);
  if (variant.large_pool && !suits_large_pool(tensors)) {
    refuse(
        "this plan needs pages that are multiples of 16 keys, in pools under 64 GiB whose strides are multiples of 64 "
        "bytes; compile one for classify(tensors)");
  }
  if (variant.values_in_keys && !entry_of(tensors, TensorId::v).empty() && !has_values_in_keys(tensors))
    refuse("this plan needs v to be a view of the first columns of k; compile one for classify(tensors)");
  if (variant.joined_gradients && !entry_of(tensors, TensorId::dv).empty() && !has_joined_gradients(tensors))
    refuse("this plan needs dv to be a view of the first columns of dk; compile one for classify(tensors)");
  for (const NamedTensor& tensor : tensors) {
    if (!tensor.view.given()) continue;
    if (tensor.is_output() && !tensor.empty()) check_no_overlap(tensor);
    if (tensor.is_built_in() && variant.has_configuration()) check_class(tensor, tensors, variant);
  }
}

}  // namespace attnjit::detail
