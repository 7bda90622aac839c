#include "attention/blocks/mask_summaries.hpp"

#include <limits>

#include "attention/scores/user_functions.hpp"
#include "attention/work/block_exchange.hpp"
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int summary_warps = 16;
// A term's lower and upper bounds are stored as two i64.
constexpr int bounds_bytes = 16;

// The least and the greatest value of one term that a lane has met. A condition counts as 0 or 1.
struct Extremes {
  Extremes(ir::Builder& builder, const Expression& term)
      : type(std::max(term->type, expr::Type::integer)), low(builder, highest()), high(builder, -highest() - 1) {}

  Value highest() const {
    return type == expr::Type::wide ? Value(std::numeric_limits<std::int64_t>::max()) : std::numeric_limits<int>::max();
  }

  void note(const Value& least, const Value& greatest) const {
    low.set(min(low, expr::converted(least, type)));
    high.set(max(high, expr::converted(greatest, type)));
  }

  expr::Type type;
  Variable low;
  Variable high;
};

std::vector<Extremes> extremes_of(ir::Builder& builder, const std::vector<Expression>& terms) {
  std::vector<Extremes> extremes;
  extremes.reserve(terms.size());
  for (const Expression& term : terms) extremes.emplace_back(builder, term);
  return extremes;
}

expr::Range range_of_term(const Expression& term, const Value& low, const Value& high) {
  if (term->type == expr::Type::boolean) return {low != 0, high != 0};
  return term->type == expr::Type::wide ? expr::Range{low, high} : expr::Range{narrow(low), narrow(high)};
}

void store_bounds(ir::Builder& builder, const Value& address, const Value& least, const Value& greatest) {
  const Value low = expr::converted(least, expr::Type::wide);
  const Value high = expr::converted(greatest, expr::Type::wide);
  builder.store_global(address, {narrow(low), narrow(low >> 32), narrow(high), narrow(high >> 32)}, bounds_bytes,
                       builder.lane() == 0);
}

}  // namespace

Visibility::Bounds measure_terms(const KernelContext& context, const Visibility& visibility, const Head& head,
                                 Side side, const Value& first, const Value& last) {
  constexpr int rows_per_lane = 4;
  const std::vector<Expression> terms = visibility.terms_of(side);
  if (terms.empty()) return {};
  ir::Builder& builder = context.builder;
  const int lanes = builder.target().lanes;
  const Value from = max(first, 0);
  const Value to = max(min(last, head.sequence.rows(side).count - 1), from);
  const std::vector<Extremes> extremes = extremes_of(builder, terms);
  builder.repeat(ceil_div(to - from + 1, rows_per_lane * lanes), [&](const Value& round) {
    Lookup lookup(context);
    for (int n = 0; n < rows_per_lane; ++n) {
      const Value row = min(from + (round * rows_per_lane + n) * lanes + builder.lane(), to);
      expr::Evaluator evaluate(variables_of(head, {row, row}),
                               [&](const expr::Node& load, const auto& indices) { return lookup(load, indices); });
      for (std::size_t term = 0; term < terms.size(); ++term)
        extremes[term].note(evaluate(terms[term]), evaluate(terms[term]));
    }
  });
  Visibility::Bounds bounds;
  for (std::size_t term = 0; term < terms.size(); ++term) {
    const Value low = over_warp(builder, extremes[term].low, ir::min);
    bounds.emplace_back(terms[term], range_of_term(terms[term], low, over_warp(builder, extremes[term].high, ir::max)));
  }
  return bounds;
}

MaskSummaries::MaskSummaries(const KernelContext& reader, const Visibility& visibility, Side side, int block_rows)
    : reader_(reader), side_(side), block_rows_(block_rows), terms_(visibility.terms_of(side)) {
  if (terms_.empty()) return;
  const Sizes sizes = Sizes::on_host(reader.program, reader.variant);
  const Value heads = select(mask_head_step(reader.program, reader.variant) == 1, sizes.heads, min(sizes.heads, 1));
  for (const Grain grain : {Grain::block, Grain::group}) {
    const Value count = heads * TileNumbers(reader.variant, sizes, side, rows(grain)).count();
    starts_.at(static_cast<int>(grain)) = reader.program.workspace(widen(count) * (bounds_bytes * std::ssize(terms_)));
  }
  build_kernel(heads);
}

Value MaskSummaries::address(const KernelContext& context, const Head& head, Grain grain, const Value& index) const {
  const TileNumbers numbers(context.variant, Sizes::in_kernel(context), side_, rows(grain));
  const Value start = context.builder.parameter(grain == Grain::group ? "group_bounds" : "block_bounds",
                                                starts_.at(static_cast<int>(grain)));
  return start + widen(numbers(head, index)) * (bounds_bytes * std::ssize(terms_));
}

Visibility::Bounds MaskSummaries::read(const Head& head, Grain grain, const Value& index) const {
  Visibility::Bounds bounds;
  for (const Expression& term : terms_) {
    const auto words = reader_.builder.load_global(
        address(reader_, head, grain, index) + bounds_bytes * std::ssize(bounds), ir::Type::i32, bounds_bytes);
    bounds.emplace_back(term, range_of_term(term, concatenate(words[0], words[1]), concatenate(words[2], words[3])));
  }
  return bounds;
}

// A thread block measures one group, and each of its warps measures one block of rows at a time.
void MaskSummaries::build_kernel(const Value& heads) const {
  ir::Builder& builder =
      reader_.program.add_kernel_before(reader_.builder, reader_.builder.name() + "_bounds", summary_warps);
  builder.await_earlier();
  const KernelContext context{reader_.program, builder, reader_.variant, {}};
  const Visibility visibility(context);
  const BlockExchange over_block(builder);
  const int lanes = builder.target().lanes;

  order_work(Sequences(context), {side_, rows(Grain::group), heads})([&](const WorkItem& item) {
    const std::vector<Extremes> of_group = extremes_of(builder, terms_);
    builder.repeat(lanes / summary_warps, [&](const Value& round) {
      const Value block = item.rank * lanes + round * summary_warps + builder.warp();
      const Span span{block * block_rows_, block_rows_};
      builder.when(span.first < item.head.sequence.rows(side_).count, [&] {
        const Visibility::Bounds bounds = measure_terms(context, visibility, item.head, side_, span.first, span.last());
        for (int term = 0; term < std::ssize(bounds); ++term) {
          const Value low = bounds[term].second.low.value_or(0);
          const Value high = bounds[term].second.high.value_or(0);
          store_bounds(builder, address(context, item.head, Grain::block, block) + bounds_bytes * term, low, high);
          of_group[term].note(low, high);
        }
      });
    });
    for (int term = 0; term < std::ssize(of_group); ++term) {
      const Value low = over_block(of_group[term].low, ir::min);
      const Value high = over_block(of_group[term].high, ir::max);
      builder.when(builder.warp() == 0, [&] {
        store_bounds(builder, address(context, item.head, Grain::group, item.rank) + bounds_bytes * term, low, high);
      });
    }
  });
}

}  // namespace attnjit::attention
