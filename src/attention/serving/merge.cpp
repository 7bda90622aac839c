// The kernel that merges two results. Each warp takes one row of one head.
#include "attention/scores/weighted_sum.hpp"
#include "attention/serving/serving_kernels.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {

void build_merge(ir::ProgramBuilder& program, const Variant& variant) {
  constexpr int warps = 4;
  const KernelContext context{program, program.add_kernel("attnjit_merge", warps), variant, {}};
  ir::Builder& builder = context.builder;
  const RowNumber at(context, TensorId::o, warps);
  const TensorArguments o(context, TensorId::o);
  const TensorArguments lse(context, TensorId::lse);
  const int lanes = builder.target().lanes;

  builder.await_earlier();
  builder.when(at.exists, [&] {
    Lookup lookup(context);
    // FlashAttention-2 marks a row that saw no key with an lse of +inf, so that counts as empty too.
    const auto read_lse = [&](TensorId tensor) {
      const Value value = lookup.uniform(tensor, {at.batch, at.head, at.row});
      return LogSum{select(value == infinity, -infinity, value)};
    };
    const std::vector lses{read_lse(TensorId::lse_a), read_lse(TensorId::lse_b)};
    builder.repeat(ceil_div(o.shape[3], lanes), [&](const Value& round) {
      const std::vector<Value> index{at.batch, at.row, at.head, round * lanes + builder.lane()};
      const auto read = [&](TensorId tensor) {
        return load_element(builder, TensorArguments(context, tensor).address(index), variant.element_type(tensor),
                            index[3] < o.shape[3]);
      };
      const Partial both = merged({{lses[0], {read(TensorId::o_a)}}, {lses[1], {read(TensorId::o_b)}}});
      store_element(builder, o.address(index), both.columns[0], variant.element_type(TensorId::o),
                    index[3] < o.shape[3]);
    });
    builder.store_global(lse.address({at.batch, at.head, at.row}), {shares_of(lses).total.rounded()}, 4,
                         (lse.data != 0) & (builder.lane() == 0));
  });
}

}  // namespace attnjit::attention
