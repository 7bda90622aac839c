// Which field of the public structs holds each built-in tensor.
//
// This header needs only the public API, so that the bindings and the command line can fill those structs by name.
#pragma once

#include <concepts>
#include <type_traits>

#include "attnjit/append.hpp"
#include "attnjit/backward.hpp"
#include "attnjit/forward.hpp"
#include "attnjit/merge.hpp"
#include "tensor_table.hpp"

namespace attnjit::attention {

template <class Given, class Struct>
concept MaybeConst = std::same_as<std::remove_const_t<Given>, Struct>;

// Each of these calls `visit(id, field)` for every built-in tensor of the struct, whether it is given or not.

void for_each_field(MaybeConst<Extras> auto& extras, auto&& visit) {
  using enum TensorId;
  visit(cu_seqlens_q, extras.cu_seqlens_q);
  visit(cu_seqlens_k, extras.cu_seqlens_k);
  visit(seqlens_k, extras.seqlens_k);
  visit(bias, extras.bias);
  visit(mask, extras.mask);
  visit(alibi_slopes, extras.alibi_slopes);
  visit(sinks, extras.sinks);
  visit(scale, extras.scale);
  visit(seed, extras.seed);
  visit(offset, extras.offset);
  visit(block_mask, extras.block_mask);
  visit(page_table, extras.page_table);
  visit(q_descale, extras.q_descale);
  visit(k_descale, extras.k_descale);
  visit(v_descale, extras.v_descale);
  visit(query_sinks, extras.query_sinks);
  visit(seqlens_q, extras.seqlens_q);
  visit(leftpad_k, extras.leftpad_k);
  visit(k_token_descale, extras.k_token_descale);
  visit(v_token_descale, extras.v_token_descale);
  visit(q_rope, extras.q_rope);
  visit(key_indices, extras.key_indices);
  visit(k_rope, extras.k_rope);
  visit(kv_group_descale, extras.kv_group_descale);
}

void for_each_field(MaybeConst<ForwardTensors> auto& tensors, auto&& visit) {
  using enum TensorId;
  visit(q, tensors.q);
  visit(k, tensors.k);
  visit(v, tensors.v);
  visit(o, tensors.o);
  visit(lse, tensors.lse);
  visit(lse_residual, tensors.lse_residual);
  for_each_field(tensors.extras, visit);
}

void for_each_field(MaybeConst<BackwardTensors> auto& tensors, auto&& visit) {
  using enum TensorId;
  visit(q, tensors.q);
  visit(k, tensors.k);
  visit(v, tensors.v);
  visit(o, tensors.o);
  visit(lse, tensors.lse);
  visit(lse_residual, tensors.lse_residual);
  visit(dout, tensors.dout);
  visit(dlse, tensors.dlse);
  visit(dq, tensors.dq);
  visit(dk, tensors.dk);
  visit(dv, tensors.dv);
  visit(dbias, tensors.dbias);
  visit(dsinks, tensors.dsinks);
  visit(dquery_sinks, tensors.dquery_sinks);
  for_each_field(tensors.extras, visit);
}

void for_each_field(MaybeConst<MergeTensors> auto& tensors, auto&& visit) {
  using enum TensorId;
  visit(o_a, tensors.o_a);
  visit(lse_a, tensors.lse_a);
  visit(o_b, tensors.o_b);
  visit(lse_b, tensors.lse_b);
  visit(o, tensors.o);
  visit(lse, tensors.lse);
}

void for_each_field(MaybeConst<AppendTensors> auto& tensors, auto&& visit) {
  using enum TensorId;
  visit(new_k, tensors.new_k);
  visit(new_v, tensors.new_v);
  visit(k, tensors.k);
  visit(v, tensors.v);
  visit(seqlens_k, tensors.seqlens_k);
  visit(cu_seqlens_q, tensors.cu_seqlens_q);
  visit(page_table, tensors.page_table);
  visit(k_descale, tensors.k_descale);
  visit(v_descale, tensors.v_descale);
  visit(cos, tensors.cos);
  visit(sin, tensors.sin);
  visit(q, tensors.q);
  visit(rotated_q, tensors.rotated_q);
  visit(slot_mapping, tensors.slot_mapping);
  visit(positions, tensors.positions);
  visit(k_token_descale, tensors.k_token_descale);
  visit(v_token_descale, tensors.v_token_descale);
}

}  // namespace attnjit::attention
