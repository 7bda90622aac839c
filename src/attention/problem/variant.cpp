#include "attention/problem/variant.hpp"

#include <iterator>

namespace attnjit::attention {
namespace {

const IndexedClass& class_of(const Variant& variant, const FunctionTensor& tensor) {
  return std::next(variant.indexed.begin(), static_cast<std::ptrdiff_t>(tensor.index))->second;
}

}  // namespace

bool Variant::has_gradient_of(const AnyTensor& tensor) const {
  if (const auto* of_function = std::get_if<FunctionTensor>(&tensor)) return class_of(*this, *of_function).has_gradient;
  const std::optional<TensorId> gradient = describe(std::get<TensorId>(tensor)).gradient;
  return gradient && has(*gradient);
}

DType Variant::element_type(const AnyTensor& tensor) const {
  if (const auto* of_function = std::get_if<FunctionTensor>(&tensor)) return class_of(*this, *of_function).dtype;
  return tensors.at(std::get<TensorId>(tensor)).dtype;
}

bool Variant::is_aligned(TensorId matrix) const {
  const auto found = tensors.find(matrix);
  return columns(matrix) * size_of(dtype_of(matrix)) % 16 == 0 &&
         (found == tensors.end() ? strides : found->second.strides) == Strides::aligned;
}

std::vector<std::string_view> Variant::unaligned(std::initializer_list<TensorId> matrices) const {
  std::vector<std::string_view> names;
  for (const TensorId matrix : matrices) {
    if (describe(matrix).is_in(job) && !is_aligned(matrix)) names.push_back(name_of(matrix));
  }
  return names;
}

}  // namespace attnjit::attention
