#include "call/public_call.hpp"

#include <memory>

#include "call/request.hpp"
#include "expr/tokens.hpp"
#include "support/error.hpp"

namespace attnjit::detail {

using enum Form;
using enum Role;

Call::Call(const ForwardTensors& tensors) {
  add("q", tensors.q, queries);
  add("k", tensors.k, keys);
  add("v", tensors.v, values);
  add("o", tensors.o, outputs, output);
  add("lse", tensors.lse, rows, output, Presence::optional);
  add("lse_residual", tensors.lse_residual, rows, output, Presence::optional);
  add(tensors.extras, {});
}

Call::Call(const BackwardTensors& tensors) {
  add("q", tensors.q, queries);
  add("k", tensors.k, keys);
  add("v", tensors.v, values);
  add("o", tensors.o, outputs);
  add("lse", tensors.lse, rows);
  add("lse_residual", tensors.lse_residual, rows, input, Presence::optional);
  add("do", tensors.dout, outputs);
  add("dlse", tensors.dlse, rows, input, Presence::optional);
  add("dq", tensors.dq, queries, output);
  add("dk", tensors.dk, keys, output);
  add("dv", tensors.dv, values, output);
  add("dbias", tensors.dbias, bias, output, Presence::extra);
  add("dsinks", tensors.dsinks, heads, output, Presence::extra);
  add(tensors.extras, tensors.gradients);
}

Call::Call(const ForwardTensors& tensors, const Tensor& block_mask) {
  add("q", tensors.q, queries);
  add("k", tensors.k, keys);
  add("found_block_mask", block_mask, blocks, output, Presence::extra);
  add(tensors.extras, {});
}

Call Call::signature(Pass pass, std::size_t indexed) {
  Call call = pass == Pass::forward ? Call(ForwardTensors{}) : Call(BackwardTensors{});
  for (std::size_t n = 0; n < 2 * std::min(indexed, attention::Variant::max_indexed); ++n)
    call.add({}, {}, any, n % 2 == 0 ? input : output, Presence::indexed);
  return call;
}

void Call::add(std::string_view name, const ConstTensor& view, Form form, Role role, Presence presence) {
  std::construct_at(&storage_.tensors.at(size_++), NamedTensor{name, view, form, role, presence});
}

void Call::add(const Extras& extras, const std::map<std::string, Tensor>& gradients) {
  const auto extra = [&](std::string_view name, const ConstTensor& view, Form form) {
    add(name, view, form, input, Presence::extra);
  };
  extra("cu_seqlens_q", extras.cu_seqlens_q, boundaries);
  extra("cu_seqlens_k", extras.cu_seqlens_k, boundaries);
  extra("seqlens_k", extras.seqlens_k, lengths);
  extra("bias", extras.bias, bias);
  extra("mask", extras.mask, mask);
  extra("alibi_slopes", extras.alibi_slopes, slopes);
  extra("sinks", extras.sinks, heads);
  extra("scale", extras.scale, number);
  extra("seed", extras.seed, counter);
  extra("offset", extras.offset, counter);
  extra("block_mask", extras.block_mask, blocks);
  extra("page_table", extras.page_table, pages);
  extra("q_descale", extras.q_descale, descales);
  extra("k_descale", extras.k_descale, descales);
  extra("v_descale", extras.v_descale, descales);

  check_indexed_count(extras.tensors.size());
  for (const auto& [name, gradient] : gradients) {
    if (!extras.tensors.contains(name))
      refuse("a gradient is wanted of '{}', which is not among the extras' tensors", expr::printable(name));
  }
  for (const auto& [name, view] : extras.tensors) {
    if (!view.given()) refuse("the tensor '{}' has no axes; a single number has shape [1]", expr::printable(name));
    const auto gradient = gradients.find(name);
    add(name, view, any, input, Presence::indexed);
    add(name, gradient == gradients.end() ? Tensor{} : gradient->second, any, output, Presence::indexed);
  }
}

}  // namespace attnjit::detail
