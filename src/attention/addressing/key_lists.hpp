// The lists of keys that queries choose with the tensor `key_indices`.
#pragma once

#include "attention/addressing/sequences.hpp"

namespace attnjit::attention {

/// Returns how many keys each list has room for, as a value of the recipe.
inline Value list_places(ir::ProgramBuilder& program, const Variant& variant) {
  return TensorArguments(program, TensorId::key_indices).shape[3] * variant.index_block;
}

/// Returns a query's list for one KV head, or nothing if the call has no lists. A query that is not in use has an empty
/// one.
std::optional<KeyList> list_of(const KernelContext& context, const Head& kv_head, const Value& query);

}  // namespace attnjit::attention
