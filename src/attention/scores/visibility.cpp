#include "attention/scores/visibility.hpp"

#include "attention/scores/user_functions.hpp"
#include "expr/parse.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

using Intervals = std::map<std::string, expr::Range>;

Intervals intervals_of(const Sequence& sequence, const expr::Range& rows, const expr::Range& keys) {
  return {{"row", rows}, {"q", rows + expr::Range{sequence.diagonal, sequence.diagonal}}, {"kv", keys}};
}

// Returns the blocks that cover `range`, once it is clipped to the rows from 0 to `rows` - 1. There are none unless
// `holds` is true.
BlockRange blocks_of(const Value& holds, const expr::Range& range, const Value& rows, int size) {
  const Value low = max(range.low.value_or(0), 0);
  const Value high = range.high ? min(*range.high, rows - 1) : rows - 1;
  return {.last = high / size, .count = select(holds & (low <= high), high / size + 1 - low / size, 0)};
}

Expression built_in_mask(const KernelContext& context) {
  const Variant& variant = context.variant;
  const Terms at;
  const auto number = [&](const char* name) { return Expression(context.number(name, ir::Type::i32)); };
  Expression mask = at.kv < at.keys;
  if (variant.causal) mask = mask && at.kv <= at.q;
  if (variant.window_left) mask = mask && at.q - number("window_left") <= at.kv;
  if (variant.window_right) mask = mask && at.kv <= at.q + number("window_right");
  if (variant.chunk) mask = mask && floor_divide(at.kv, number("chunk")) == floor_divide(at.q, number("chunk"));
  // A user's function may give NaN for a query that doesn't exist, and so may the bias of one that is not in use.
  // Backward sums over the queries for dK and dV, so it has to mask those rows.
  const bool has_unused_bias = variant.has(TensorId::bias) && variant.has(TensorId::seqlens_q);
  if (variant.pass == Pass::backward && (!variant.score_function.empty() || has_unused_bias))
    mask = mask && 0 <= at.row && at.row < at.queries;
  return mask;
}

Expression with_block_mask(const KernelContext& context, const Expression& mask) {
  if (!context.variant.has(TensorId::block_mask)) return mask;
  const Terms at;
  const Expression size = context.number("block_size", ir::Type::i32);
  const expr::Type type = expr::type_of(context.variant.element_type(TensorId::block_mask));
  const Expression state =
      load_from(TensorId::block_mask, type, {at.b, at.h, floor_divide(at.row, size), floor_divide(at.kv, size)});
  return type == expr::Type::boolean ? state && mask : state == 2 || (state && mask);
}

}  // namespace

Visibility::Visibility(const KernelContext& context)
    : context_(context),
      built_in_(built_in_mask(context)),
      of_user_(user_mask(context.variant)),
      mask_(built_in_ && with_block_mask(context, of_user_)) {}

expr::RangeAnalysis Visibility::analyse(const Head& head, Intervals intervals) const {
  if (!head.is_single()) intervals["h"] = {head.index, head.index + head.count - 1};
  const auto load = [lookup = Lookup(context_)](const expr::Node& node, const std::vector<Value>& indices) mutable {
    return lookup.uniform(tensor_named(node.name), indices);
  };
  return {{variables_of(head), load}, std::move(intervals)};
}

BlockRange Visibility::key_blocks(const Head& head, const Span& queries, int block_size) const {
  if (head.list) return blocks_of(true, {}, head.list->places, block_size);
  const Sequence& sequence = head.sequence;
  const expr::Range rows{queries.first, min(queries.last(), sequence.queries.count - 1)};
  expr::RangeAnalysis analysis = analyse(head, intervals_of(sequence, rows, {}));
  const expr::Solution keys = solve(mask_, "kv", analysis);
  const Value in_use = context_.variant.has(TensorId::seqlens_q) ? queries.first < sequence.queries.count : true;
  return blocks_of(keys.holds & in_use, keys.range, sequence.keys.count, block_size);
}

BlockRange Visibility::query_blocks(const Sequence& sequence, const Span& keys, int block_size) const {
  Intervals intervals = intervals_of(sequence, {}, {keys.first, keys.last()});

  intervals["h"] = {};
  expr::RangeAnalysis analysis = analyse({sequence, 0}, std::move(intervals));
  const expr::Solution positions = solve(mask_, "q", analysis);
  const expr::Range rows = positions.range + -expr::Range{sequence.diagonal, sequence.diagonal};
  return blocks_of(positions.holds, rows, sequence.queries.count, block_size);
}

Visibility::Verdict Visibility::verdict(const Head& head, const Position& first, const Position& last, Part part,
                                        const Bounds& bounds) const {
  const Expression& mask = *std::array{&mask_, &built_in_, &of_user_}.at(static_cast<int>(part));
  expr::RangeAnalysis analysis =
      analyse(head, intervals_of(head.sequence, {first.query, last.query}, {first.key, last.key}));
  for (const auto& [term, range] : bounds) analysis.assume(term, range);
  return {analysis.possibly(mask), analysis.surely(mask)};
}

std::vector<Expression> Visibility::terms_of(Side side) const {
  return context_.variant.has(TensorId::block_mask) ? std::vector<Expression>() : one_sided_terms(of_user_, side);
}

Value Visibility::may_hide(const ScoreBlock& scores) const {
  if (scores.partial) return *scores.partial;
  if (scores.head.list) return may_hide_chosen(scores);
  return !verdict(scores.head, scores.corner, {scores.queries().last(), scores.keys().last()}).all;
}

// Chosen keys have no range to analyse. But the block has only one query, so the lanes can try each of its keys.
Value Visibility::may_hide_chosen(const ScoreBlock& scores) const {
  if (mask_.uses("h")) return true;
  ir::Builder& builder = context_.builder;
  const Span places = scores.keys();
  std::vector<Position> positions;
  for (int done = 0; done < context_.tiling.block_n; done += builder.target().lanes)
    positions.push_back(
        {scores.corner.query, scores.head.key_at(min(places.first + builder.lane() + done, places.last()))});
  Value hidden = false;
  for (const Value& seen : visible(std::vector(positions.size(), scores.head), positions, Side::keys))
    hidden = hidden | !seen;
  return builder.any(hidden);
}

// A lane holds few rows of a tile and many columns, so the mask is solved for the side that runs along the columns.
std::vector<Value> Visibility::visible(const ScoreBlock& scores) const {
  const Side across = scores.query_axis == tile::Axis::row ? Side::keys : Side::queries;
  if (!scores.stored) return visible(scores.heads(), scores.positions(), across);
  std::vector<Variable> words;
  for (const Value& word : scores.stored->words) words.emplace_back(context_.builder, word);
  context_.builder.when(!scores.stored->exists, [&] {
    const auto found =
        StoredVisibility::pack(scores.tile.layout(), visible(scores.heads(), scores.positions(), across));
    for (std::size_t n = 0; n < words.size(); ++n) words[n].set(found[n]);
  });
  return StoredVisibility::unpack(scores.tile.layout(), {words.begin(), words.end()});
}

// The mask is solved for the side `across`. Positions that differ only on that side share the solution, which leaves a
// comparison or two for each score.
std::vector<Value> Visibility::visible(const std::vector<Head>& heads, const std::vector<Position>& positions,
                                       Side across) const {
  context_.builder.comment("Mask");
  const std::string unknown = across == Side::keys ? "kv" : "q";
  Lookup lookup(context_);
  const expr::Load load = [&](const expr::Node& node, const std::vector<Value>& indices) {
    return lookup(node, indices);
  };
  std::vector<Value> result;
  for (std::size_t n = 0; n < positions.size(); ++n) {
    const expr::Variables variables = variables_of(heads[n], positions[n]);
    expr::RangeAnalysis analysis({variables, load}, {{unknown, {}}});
    const expr::Solution solution = solve(mask_, unknown, analysis);
    result.push_back(solution.contains(variables.at(unknown)) & analysis.point(solution.rest));
  }
  return result;
}

void Visibility::apply(const ScoreBlock& scores, const ir::Body& then) const {
  context_.builder.when(may_hide(scores), [&] {
    scores.keep(visible(scores), -infinity);
    then();
  });
}

}  // namespace attnjit::attention
