#include "attention/problem/variant.hpp"

#include <iterator>

namespace attnjit::attention {
namespace {

const IndexedClass& class_of(const Variant& variant, const FunctionTensor& tensor) {
  return std::next(variant.indexed.begin(), static_cast<std::ptrdiff_t>(tensor.index))->second;
}

bool is_first_part(const Variant& variant, TensorId matrix) {
  return (matrix == TensorId::q && variant.has(TensorId::q_rope)) ||
         (matrix == TensorId::k && variant.has(TensorId::k_rope));
}

bool is_second_part(TensorId matrix) { return matrix == TensorId::q_rope || matrix == TensorId::k_rope; }

}  // namespace

bool Variant::has_gradient_of(const AnyTensor& tensor) const {
  if (const auto* of_function = std::get_if<FunctionTensor>(&tensor)) return class_of(*this, *of_function).has_gradient;
  const std::optional<TensorId> gradient = describe(std::get<TensorId>(tensor)).gradient;
  return gradient && has(*gradient);
}

bool Variant::has_bias_kernel() const {
  constexpr int widest_row_bytes = 512;
  return has(TensorId::dbias) && has(TensorId::bias) && !tensors.at(TensorId::bias).one_row &&
         !has(TensorId::cu_seqlens_q) && !has(TensorId::cu_seqlens_k) && !has_function_gradients() &&
         key_width * size_of(dtype) <= widest_row_bytes && !lacks_bias_kernel && !has_chosen_keys();
}

DType Variant::element_type(const AnyTensor& tensor) const {
  if (const auto* of_function = std::get_if<FunctionTensor>(&tensor)) return class_of(*this, *of_function).dtype;
  return tensors.at(std::get<TensorId>(tensor)).dtype;
}

int Variant::columns(TensorId matrix) const {
  if (is_second_part(matrix)) return head_dim - head_dim_v;
  return is_first_part(*this, matrix) || describe(matrix).axes == Axes::value_matrix ? head_dim_v : head_dim;
}

int Variant::width(TensorId matrix) const {
  if (is_second_part(matrix)) return key_width - head_dim_v;
  if (is_first_part(*this, matrix)) return head_dim_v;
  return describe(matrix).axes == Axes::value_matrix ? value_width : key_width;
}

bool Variant::is_aligned(TensorId matrix) const {
  const auto found = tensors.find(matrix);
  return columns(matrix) * size_of(dtype_of(matrix)) % 16 == 0 &&
         (found == tensors.end() ? strides : found->second.strides) == Strides::aligned;
}

std::vector<std::string_view> Variant::unaligned(std::initializer_list<TensorId> matrices) const {
  std::vector<std::string_view> names;
  for (const TensorId matrix : matrices) {
    const Presence presence = describe(matrix).role_in(job).presence;
    const bool is_taken = presence == Presence::extra ? has(matrix) : presence != Presence::never;
    if (is_taken && !is_aligned(matrix)) names.push_back(name_of(matrix));
  }
  return names;
}

}  // namespace attnjit::attention
