#include "attention/backward/common/tensor_gradients.hpp"

#include <fmt/format.h>

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

Value sum_address(const KernelContext& context, const Value& sums, const AnyTensor& tensor,
                  const std::vector<Value>& indices) {
  const TensorArguments arguments(context, tensor);
  const Value row = (indices[0] * arguments.shape[1] + indices[1]) * arguments.shape[2] + indices[2];
  return context.builder.parameter(fmt::format("{}_sums", name_of(tensor)), sums) +
         widen(row) * arguments.shape[3] * 4 + widen(indices[3]) * 4;
}

// Adds a kernel for each tensor that has sums, with a thread block for each row. `visit` gets an element's indices, and
// the address of its sum.
template <class Visit>
void for_elements(const BackwardPass& pass, const std::string& verb, Visit visit) {
  for (const auto& entry : pass.tensor_sums) {
    const AnyTensor& tensor = entry.first;
    const KernelContext context = pass.add_kernel(fmt::format("{}_{}", verb, name_of(gradient_of(tensor))), 4);
    ir::Builder& builder = context.builder;
    const TensorArguments host(pass.program, tensor);
    builder.set_blocks(host.shape[0] * host.shape[1] * host.shape[2]);
    const auto shape = TensorArguments(context, tensor).shape;
    const int threads = builder.warps() * builder.target().lanes;
    const Value plane = builder.block_index() / shape[2];
    std::vector<Value> indices{plane / shape[1], plane % shape[1], builder.block_index() % shape[2], 0};
    builder.repeat(ceil_div(shape[3], threads), [&](const Value& round) {
      indices[3] = round * threads + builder.thread_index();
      builder.in_lanes(indices[3] < shape[3],
                       [&] { visit(context, tensor, indices, sum_address(context, entry.second, tensor, indices)); });
    });
  }
}

}  // namespace

Value TensorGradients::address(const AnyTensor& tensor, const std::vector<Value>& indices) const {
  return sum_address(context_, pass_.tensor_sums.at(tensor), tensor,
                     TensorArguments(context_, tensor).clamped(indices));
}

void TensorGradients::add(const std::vector<std::pair<Value, Value>>& terms) const {
  std::map<ir::Operand, std::pair<Value, Value>> sums;
  for (const auto& term : terms) {
    const auto [entry, is_new] = sums.emplace(term.first.operand(), term);
    if (!is_new) entry->second.second = entry->second.second + term.second;
  }
  ir::Builder& builder = context_.builder;
  // Terms of zero are skipped. Hidden scores give those, and many of them would otherwise contend for one clamped
  // index.
  const auto add_term = [&](const Value& address, const Value& term, const Value& wanted) {
    builder.in_lanes(enabled_ & wanted & (term != 0), [&] { builder.atomic_add(address, {term}); });
  };
  const auto add_each = [&] {
    for (const auto& entry : sums) add_term(entry.second.first, entry.second.second, true);
  };
  if (sums.empty() || context_.variant.indexed.empty()) return add_each();

  // Far from the diagonal, a whole block of scores may read one element of a table, and that many atomics to one
  // address would queue up. So if all the warp's terms have the same address, it adds them up and makes one atomic.
  const Value first = terms[0].first;
  const Value common = concatenate(builder.broadcast(narrow(first)), builder.broadcast(narrow(first >> 32)));
  Value scattered = false;
  Value total = 0.0F;
  for (const auto& entry : sums) {
    scattered = scattered | (entry.second.first != common);
    total = total + entry.second.second;
  }
  builder.when(builder.any(scattered), add_each,
               [&] { add_term(common, sum_over_lanes(builder, total), builder.lane() == 0); });
}

void build_clear_tensor_sums(const BackwardPass& pass) {
  for_elements(pass, "clear",
               [](const KernelContext& context, const AnyTensor&, const std::vector<Value>&, const Value& sum) {
                 context.builder.store_global(sum, {0}, 4);
               });
}

void build_convert_tensor_sums(const BackwardPass& pass) {
  for_elements(
      pass, "convert",
      [](const KernelContext& context, const AnyTensor& tensor, const std::vector<Value>& indices, const Value& sum) {
        const DType dtype = context.variant.element_type(tensor);
        const Value total = context.builder.load_global(sum, ir::Type::f32, 4)[0];
        context.builder.store_global(TensorArguments(context, gradient_of(tensor)).address(indices),
                                     {dtype == DType::f32 ? total : pack(total, total, dtype)}, size_of(dtype));
      });
}

}  // namespace attnjit::attention
