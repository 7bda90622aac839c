#include "attention/problem/any_tensor.hpp"

#include "support/error.hpp"

namespace attnjit::attention {
namespace {

struct FunctionNames {
  std::string_view tensor;
  std::string_view gradient;
};

constexpr std::array<FunctionNames, FunctionTensor::most> function_names{{
    {"user0", "duser0"},
    {"user1", "duser1"},
    {"user2", "duser2"},
    {"user3", "duser3"},
    {"user4", "duser4"},
    {"user5", "duser5"},
    {"user6", "duser6"},
    {"user7", "duser7"},
}};

}  // namespace

std::string_view name_of(const AnyTensor& tensor) {
  const auto* of_function = std::get_if<FunctionTensor>(&tensor);
  if (of_function == nullptr) return name_of(std::get<TensorId>(tensor));
  const FunctionNames& names = function_names.at(of_function->index);
  return of_function->is_gradient ? names.gradient : names.tensor;
}

AnyTensor tensor_named(std::string_view name) {
  if (const TensorInfo* built_in = find_tensor(name)) return built_in->id;
  for (std::size_t index = 0; index < function_names.size(); ++index) {
    const auto& [tensor, gradient] = function_names[index];
    if (name == tensor || name == gradient) return FunctionTensor{index, name == gradient};
  }
  internal_error("no tensor is named {}", name);
}

AnyTensor gradient_of(const AnyTensor& tensor) {
  if (const auto* of_function = std::get_if<FunctionTensor>(&tensor)) return FunctionTensor{of_function->index, true};
  const std::optional<TensorId> gradient = describe(std::get<TensorId>(tensor)).gradient;
  if (!gradient) internal_error("{} has no gradient", name_of(tensor));
  return *gradient;
}

}  // namespace attnjit::attention
