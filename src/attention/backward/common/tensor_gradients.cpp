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

// Adds a kernel for each tensor that has sums, with a thread block for each row if the kernel `is_needed`. `visit` gets
// an element's indices, and the address of its sum.
template <class IsNeeded, class Visit>
void for_elements(const BackwardPass& pass, const std::string& verb, IsNeeded is_needed, Visit visit) {
  for (const auto& entry : pass.tensor_sums) {
    const AnyTensor& tensor = entry.first;
    const KernelContext context = pass.add_kernel(fmt::format("{}_{}", verb, name_of(gradient_of(tensor))), 4);
    ir::Builder& builder = context.builder;
    const TensorArguments host(pass.program, tensor);
    builder.set_blocks(select(is_needed(entry.second), host.shape[0] * host.shape[1] * host.shape[2], 0));
    const auto shape = TensorArguments(context, tensor).shape;
    const int threads = builder.warps() * builder.target().lanes;
    const Value plane = builder.block_index() / shape[2];
    std::vector<Value> indices{plane / shape[1], plane % shape[1], builder.block_index() % shape[2], 0};
    builder.repeat(ceil_div(shape[3], threads), [&](const Value& round) {
      indices[3] = round * threads + builder.thread_index();
      builder.in_lanes(indices[3] < shape[3], [&] {
        visit(context, tensor, indices, sum_address(context, entry.second.address, tensor, indices));
      });
    });
  }
}

Value sum_of_copies(const KernelContext& context, const Value& first, const Value& copies, const Value& stride) {
  const int in_flight = copies.is(1) ? 1 : 16;
  const Variable total(context.builder, Value(0.0F));
  context.builder.repeat(ceil_div(copies, in_flight), [&](const Value& round) {
    for (int n = 0; n < in_flight; ++n) {
      const Value copy = round * in_flight + n;
      total.set(total + context.builder.load_global(first + copy * stride, ir::Type::f32, 4, copy < copies)[0]);
    }
  });
  return total;
}

}  // namespace

Value TensorGradients::address(const AnyTensor& tensor, const std::vector<Value>& indices) const {
  return sum_address(context_, pass_.tensor_sums.at(tensor).address, tensor,
                     TensorArguments(context_, tensor).clamped(indices));
}

Value TensorGradients::copy_bytes(const AnyTensor& tensor) const {
  const auto shape = TensorArguments(context_, tensor).shape;
  return widen(shape[0] * shape[1] * shape[2]) * shape[3] * 4;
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
  for_elements(pass, "clear", std::mem_fn(&TensorSums::takes_atomics),
               [](const KernelContext& context, const AnyTensor&, const std::vector<Value>&, const Value& sum) {
                 context.builder.store_global(sum, {0}, 4);
               });
}

void build_convert_tensor_sums(const BackwardPass& pass) {
  for_elements(
      pass, "convert", [](const TensorSums& sums) { return sums.copies > 0; },
      [&](const KernelContext& context, const AnyTensor& tensor, const std::vector<Value>& indices, const Value& sum) {
        const DType dtype = context.variant.element_type(tensor);
        const Value total =
            sum_of_copies(context, sum, context.builder.parameter("copies", pass.tensor_sums.at(tensor).copies),
                          TensorGradients(context, pass, true).copy_bytes(tensor));
        context.builder.store_global(TensorArguments(context, gradient_of(tensor)).address(indices),
                                     {dtype == DType::f32 ? total : pack(total, total, dtype)}, size_of(dtype));
      });
}

}  // namespace attnjit::attention
