#include "attention/visibility.hpp"

#include <limits>

namespace attnjit::attention {
namespace {

using Intervals = std::map<std::string, expr::Range>;

Intervals intervals_of(const Sequence& sequence, const expr::Range& rows, const expr::Range& keys) {
  return {{"row", rows}, {"q", rows + expr::Range{sequence.diagonal, sequence.diagonal}}, {"kv", keys}};
}

// The blocks that hold the rows of `range` from 0 to `rows` - 1. If there are none, only the count means anything.
BlockRange blocks_of(const Value& holds, const expr::Range& range, const Value& rows, int size) {
  const Value low = max(range.low.value_or(0), 0);
  const Value high = range.high ? min(*range.high, rows - 1) : rows - 1;
  return {.last = high / size, .count = select(holds & (low <= high), high / size + 1 - low / size, 0), .size = size};
}

}  // namespace

Visibility::Visibility(const KernelContext& context) : context_(context) {
  const Variant& variant = context.variant;
  const Terms at;
  const auto number = [&](const char* name) { return Expression(context.number(name, ir::Type::i32)); };
  mask_ = at.kv < at.keys;
  if (variant.causal) mask_ = mask_ && at.kv <= at.q;
  if (variant.window_left) mask_ = mask_ && at.q - number("window_left") <= at.kv;
  if (variant.window_right) mask_ = mask_ && at.kv <= at.q + number("window_right");
  if (variant.chunk) mask_ = mask_ && floor_divide(at.kv, number("chunk")) == floor_divide(at.q, number("chunk"));
  if (variant.has("mask")) mask_ = mask_ && at.element(variant, "mask", expr::Type::boolean);
}

expr::RangeAnalysis Visibility::analyse(const Head& head, Intervals intervals) const {
  const auto load = [lookup = Lookup(context_)](const expr::Node& node, const std::vector<Value>& indices) mutable {
    return lookup.uniform(node.name, indices);
  };
  return {{variables_of(head), load}, std::move(intervals)};
}

BlockRange Visibility::key_blocks(const Head& head, const Span& queries, int block_size) const {
  const Sequence& sequence = head.sequence;
  const expr::Range rows{queries.first, min(queries.last(), sequence.queries.count - 1)};
  expr::RangeAnalysis analysis = analyse(head, intervals_of(sequence, rows, {}));
  const expr::Solution keys = solve(mask_, "kv", analysis);
  const BlockRange blocks = blocks_of(keys.holds, keys.range, sequence.keys.count, block_size);
  return {.last = select(blocks.count == 0, sequence.keys.count / block_size + 1, blocks.last),
          .count = max(blocks.count, 1),
          .size = block_size};
}

BlockRange Visibility::query_blocks(const Sequence& sequence, const Span& keys, int block_size) const {
  Intervals intervals = intervals_of(sequence, {}, {keys.first, keys.last()});
  // The answer is for all heads of a group.
  intervals["h"] = {};
  expr::RangeAnalysis analysis = analyse({sequence, 0}, std::move(intervals));
  const expr::Solution positions = solve(mask_, "q", analysis);
  const expr::Range rows = positions.range + -expr::Range{sequence.diagonal, sequence.diagonal};
  return blocks_of(positions.holds, rows, sequence.queries.count, block_size);
}

Value Visibility::may_hide(const ScoreBlock& scores) const {
  const auto range = [](const Span& span) { return expr::Range{span.first, span.last()}; };
  return !analyse(scores.head, intervals_of(scores.head.sequence, range(scores.queries()), range(scores.keys())))
              .surely(mask_);
}

// A lane has few rows of a tile and many columns. Solving for the columns leaves a comparison or two for each score.
std::vector<Value> Visibility::visible(const ScoreBlock& scores) const {
  context_.builder.comment("Mask");
  const bool keys_across = scores.query_axis == tile::Axis::row;
  const std::string unknown = keys_across ? "kv" : "q";
  Lookup lookup(context_);
  const expr::Load load = [&](const expr::Node& node, const std::vector<Value>& indices) {
    return lookup(node.name, indices);
  };
  std::vector<Value> result;
  for (const Position& at : scores.positions()) {
    const expr::Variables variables = variables_of(scores.head, at);
    expr::RangeAnalysis analysis({variables, load}, {{unknown, {}}});
    const expr::Solution solution = solve(mask_, unknown, analysis);
    result.push_back(solution.contains(variables.at(unknown)) & analysis.point(solution.rest));
  }
  return result;
}

void Visibility::apply(const ScoreBlock& scores, const ir::Body& then) const {
  context_.builder.when(may_hide(scores), [&] {
    scores.keep(visible(scores), -std::numeric_limits<float>::infinity());
    then();
  });
}

}  // namespace attnjit::attention
