#include "attention/split_keys.hpp"

#include <limits>
#include <numbers>

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr int combine_warps = 4;

}  // namespace

Blocks share_of(const Blocks& all, const Value& split, int splits, const Block& nothing) {
  const Value first = all.count * split / splits;
  const Value count = all.count * (split + 1) / splits - first;
  return {max(count, 1), [at = all.at, first, idle = count == 0, nothing](const Value& step) {
            Block block = at(first + step);
            block.index = select(idle, nothing.index, block.index);
            block.first_row = select(idle, nothing.first_row, block.first_row);
            if (block.partial) block.partial = *block.partial | idle;
            return block;
          }};
}

SplitResults::SplitResults(const KernelContext& context) : context_(context) {
  const Sizes sizes = Sizes::on_host(context.program, context.variant);
  const Value rows = sizes.all_queries(context.variant) * sizes.heads * context.tiling.splits;
  outputs_ = context.program.workspace(rows * context.variant.value_width * 4);
  lses_ = context.program.workspace(rows * 4);
}

Value SplitResults::place(const KernelContext& context, const Value& split, const Value& head, const Value& index) {
  const Sizes sizes = Sizes::in_kernel(context);
  return (widen(split) * sizes.heads + head) * sizes.all_queries(context.variant) + index;
}

tile::GlobalMatrix SplitResults::output(const Head& head, const Value& split) const {
  const std::int64_t row_bytes = context_.variant.value_width * 4;
  const Value first = place(context_, split, head.index, head.sequence.first_of_all_queries(context_.variant));
  const auto row_address = [start = context_.builder.parameter("split_outputs", outputs_) + first * row_bytes,
                            row_bytes](const Value& row, int further) { return start + (row + further) * row_bytes; };
  return {row_address, head.sequence.queries.extent, DType::f32, std::int64_t{4}, row_bytes};
}

Value SplitResults::lse_address(const Head& head, const Value& split, const Value& row) const {
  return context_.builder.parameter("split_lses", lses_) +
         place(context_, split, head.index, head.sequence.first_of_all_queries(context_.variant) + row) * 4;
}

// A warp for each row of each head.
void SplitResults::build_combine() const {
  const Variant& variant = context_.variant;
  ir::Builder& builder = context_.program.add_kernel("attnjit_forward_combine", combine_warps);
  const KernelContext context{context_.program, builder, variant, context_.tiling};
  const Sizes on_host = Sizes::on_host(context.program, variant);
  builder.set_blocks(narrow(ceil_div(on_host.all_queries(variant) * on_host.heads, combine_warps)));
  const Sizes sizes = Sizes::in_kernel(context);
  const int lanes = builder.target().lanes;
  const int splits = context.tiling.splits;
  const Value number = builder.block_index() * combine_warps + builder.warp();
  const Value head = number % sizes.heads;
  const Value index = number / sizes.heads;
  const auto lse_of = [&](const Value& split) {
    return builder.load_global(builder.parameter("split_lses", lses_) + place(context, split, head, index) * 4,
                               ir::Type::f32, 4)[0];
  };

  builder.when(index < sizes.all_queries(variant), [&] {
    builder.comment("Weigh each split by its share of the row's sum");
    Value top = -infinity;
    for (int first = 0; first < splits; first += lanes) top = max(top, lse_of(min(builder.lane() + first, splits - 1)));
    for (int bit = 1; bit < lanes; bit *= 2) top = max(top, builder.shuffle_xor(top, bit));
    const Value reference = select(top == -infinity, 0.0F, top);
    const auto column = [&](int n) { return min(builder.lane() + n * lanes, variant.head_dim_v - 1); };
    const Variable total(builder, Value(0.0F));
    std::vector<Variable> sums;
    while (std::ssize(sums) * lanes < variant.head_dim_v) sums.emplace_back(builder, Value(0.0F));
    builder.repeat(splits, [&](const Value& split) {
      const Value weight = exp2((lse_of(split) - reference) * std::numbers::log2e_v<float>);
      const Value row =
          builder.parameter("split_outputs", outputs_) + place(context, split, head, index) * (variant.value_width * 4);
      total.set(total + weight);
      for (int n = 0; n < std::ssize(sums); ++n)
        sums[n].set(fma(weight, builder.load_global(row + column(n) * 4, ir::Type::f32, 4)[0], sums[n]));
    });

    // A packed tensor is one long sequence.
    const Value batch = index / sizes.queries;
    const Value row = index % sizes.queries;
    const Value factor = select(total == 0, 0.0F, reciprocal(total));
    for (int n = 0; n < std::ssize(sums); ++n) {
      const Value value = sums[n] * factor;
      builder.store_global(TensorArguments(context, "o").address({batch, row, head, column(n)}),
                           {variant.out_dtype == DType::f32 ? value : pack(value, value, variant.out_dtype)},
                           size_of(variant.out_dtype), builder.lane() + n * lanes < variant.head_dim_v);
    }
    const TensorArguments lse(context, "lse");
    builder.store_global(lse.address({batch, head, row}), {fma(log2(total), std::numbers::ln2_v<float>, reference)}, 4,
                         (lse.data != 0) & (builder.lane() == 0));
  });
}

}  // namespace attnjit::attention
