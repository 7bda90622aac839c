// Naming a tensor that is either built in, or one of those that the user's functions index.
#pragma once

#include <cstddef>
#include <string_view>
#include <variant>

#include "attention/problem/tensor_table.hpp"

namespace attnjit::attention {

/// A tensor that a function indexes, or its gradient. They are numbered in the alphabetical order of the user's names,
/// so that no name of the user's gets into the generated code.
struct FunctionTensor {
  static constexpr std::size_t most = 8;

  std::size_t index = 0;
  bool is_gradient = false;

  auto operator<=>(const FunctionTensor&) const = default;
};

using AnyTensor = std::variant<TensorId, FunctionTensor>;

/// Returns the name that the tensor has in expressions, in recipes and in stored files.
std::string_view name_of(const AnyTensor& tensor);
/// Returns the tensor for which `name_of` gives this name.
AnyTensor tensor_named(std::string_view name);
/// Returns the tensor that holds this one's gradient. The table must give a built-in tensor one.
AnyTensor gradient_of(const AnyTensor& tensor);

}  // namespace attnjit::attention
