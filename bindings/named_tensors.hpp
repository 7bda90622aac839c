// Filling the public structs of tensors from a list by name, as C, Python and files give them.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>

#include "attnjit/attnjit.hpp"
#include "src/attention/problem/tensor_fields.hpp"

namespace attnjit::tools {

using attention::Access;
using attention::Job;
using attention::Presence;
using attention::TensorId;
using attention::TensorInfo;

/// Returns the name that callers give to the gradient of a function's tensor.
inline std::string gradient_name(const std::string& indexed) { return "d" + indexed; }

/// Whether the row's name belongs to a function in this call, for one of the `indexed` tensors or for its gradient.
bool has_yielded(const TensorInfo& row, const auto& indexed) {
  return row.yields_name && std::ranges::any_of(indexed, [&](const std::string& name) {
           return name == row.name || gradient_name(name) == row.name;
         });
}

/// Returns the built-in tensor that this name means in either pass of the configuration, or null if it means none.
inline const TensorInfo* built_in(const Config& config, std::string_view name) {
  const TensorInfo* row = attention::find_tensor(name);
  if (row == nullptr || row->reserves_name()) return row;
  const bool is_in_a_pass = row->is_in(Job::forward) || row->is_in(Job::backward);
  return is_in_a_pass && !has_yielded(*row, indexed_tensors(config)) ? row : nullptr;
}

// In the functions below, `find(name)` takes a string_view, and returns a default view if there is no such tensor.

/// Fills a struct that has no functions' tensors, such as `MergeTensors`.
template <class Tensors>
Tensors tensors_named(const auto& find) {
  Tensors tensors;
  attention::for_each_field(tensors, [&](TensorId id, auto& field) { field = find(name_of(id)); });
  return tensors;
}

/// Fills `ForwardTensors` or `BackwardTensors`, with the tensors that the configuration's functions index.
template <class Tensors>
Tensors tensors_named(const Config& config, const auto& find) {
  const std::vector<std::string> indexed = indexed_tensors(config);
  Tensors tensors;
  attention::for_each_field(tensors, [&](TensorId id, auto& field) {
    if (!has_yielded(describe(id), indexed)) field = find(name_of(id));
  });
  for (const std::string& name : indexed) {
    const Tensor tensor = find(name);
    if (!tensor.given()) continue;
    tensors.extras.tensors[name] = tensor;
    if constexpr (std::is_same_v<Tensors, BackwardTensors>) {
      // A function may index both x and dx, and dx is then an input.
      const std::string of_gradient = gradient_name(name);
      const Tensor gradient = find(of_gradient);
      if (gradient.given() && std::ranges::count(indexed, of_gradient) == 0) tensors.gradients[name] = gradient;
    }
  }
  return tensors;
}

}  // namespace attnjit::tools
