#include "attention/blocks/block_search.hpp"

#include "attention/blocks/mask_summaries.hpp"
#include "attention/scores/user_functions.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// Records whether each lane has so far met any visible score, and any hidden one.
struct Findings {
  explicit Findings(ir::Builder& builder) : shown(builder, Value(false)), hidden(builder, Value(false)) {}

  void note(const Value& some, const Value& all) const {
    shown.set(shown | some);
    hidden.set(hidden | !all);
  }

  Variable shown;
  Variable hidden;
};

// Calls `visit` with a few positions for each lane, until the rectangle is covered or is known to be partial. A lane
// whose position would be outside the rectangle repeats one on its edge.
template <class Visit>
void sweep(ir::Builder& builder, const Findings& findings, const Position& first, const Position& last,
           tile::Offset each, Visit visit) {
  const int lanes = builder.target().lanes;
  builder.repeat(ceil_div(last.key - first.key + 1, each.column * lanes), [&](const Value& across) {
    builder.repeat(ceil_div(last.query - first.query + 1, each.row), [&](const Value& down) {
      builder.break_if(builder.any(findings.shown) & builder.any(findings.hidden));
      std::vector<Position> positions;
      positions.reserve(each.row * each.column);
      for (int n = 0; n < each.row * each.column; ++n) {
        positions.push_back(
            {min(first.query + down * each.row + n / each.column, last.query),
             min(first.key + (across * each.column + n % each.column) * lanes + builder.lane(), last.key)});
      }
      visit(positions);
    });
  });
}

void look_at_elements(const KernelContext& context, const Visibility& visibility, const Head& head,
                      const Position& first, const Position& last, const Findings& findings) {
  sweep(context.builder, findings, first, last, {16, 128 / context.builder.target().lanes},
        [&](const std::vector<Position>& positions) {
          for (const Value& visible : visibility.visible(std::vector(positions.size(), head), positions, Side::keys))
            findings.note(visible, visible);
        });
}

void look_at_block_mask(const KernelContext& context, const Visibility& visibility, const Head& head,
                        const Position& first, const Position& last, const Findings& findings) {
  const Value size = context.number("block_size", ir::Type::i32);
  const auto block = [&](const Position& at) { return Position{at.query / size, at.key / size}; };
  const Value unhindered = visibility.verdict(head, first, last, Visibility::Part::outside_block_mask).all;
  const Value unasked = visibility.verdict(head, first, last, Visibility::Part::within_block_mask).all;
  sweep(context.builder, findings, block(first), block(last), {1, 1}, [&](const std::vector<Position>& blocks) {
    Value state =
        Lookup(context)(TensorId::block_mask, {head.sequence.batch, head.index, blocks[0].query, blocks[0].key});
    if (state.type() == ir::Type::pred) state = select(state, 1, 0);
    findings.note(state != 0, unhindered & (state != 0) & (unasked | (state == 2)));
  });
}

// Returns a rectangle's corners, clipped to the sequence's queries, since the rows outside those don't matter. The keys
// are not clipped, because a block that reaches past them must be masked.
std::pair<Position, Position> corners_of(const Rectangle& rectangle) {
  const Value queries = rectangle.first_head.sequence.queries.count;
  return {{max(rectangle.first.query, 0), rectangle.first.key},
          {min(rectangle.last.query, queries - 1), rectangle.last.key}};
}

}  // namespace

Visibility::Verdict verdict_on(const KernelContext& context, const Visibility& visibility, const Rectangle& rectangle,
                               const std::function<Visibility::Bounds(const Head&)>& bounds_of) {
  const auto corners = corners_of(rectangle);
  const Findings findings(context.builder);
  context.builder.repeat(rectangle.heads, [&](const Value& further) {
    const Head head{rectangle.first_head.sequence, rectangle.first_head.index + further};
    const auto [some, all] =
        visibility.verdict(head, corners.first, corners.second, Visibility::Part::whole, bounds_of(head));
    findings.note(some, all);
  });
  return {findings.shown & (corners.first.query <= corners.second.query), !findings.hidden};
}

Value state_of(const KernelContext& context, const Visibility& visibility, const Rectangle& rectangle) {
  ir::Builder& builder = context.builder;
  const Sequence& sequence = rectangle.first_head.sequence;
  const Position first = corners_of(rectangle).first;
  const Position last = corners_of(rectangle).second;
  const Findings findings(builder);
  builder.repeat(select(first.query <= last.query, rectangle.heads, 0), [&](const Value& further) {
    const Head head{sequence, rectangle.first_head.index + further};
    const Visibility::Verdict verdict = visibility.verdict(head, first, last);
    builder.when(
        verdict.some & !verdict.all,
        [&] {
          (context.variant.has(TensorId::block_mask) ? look_at_block_mask : look_at_elements)(context, visibility, head,
                                                                                              first, last, findings);
        },
        [&] { findings.note(verdict.some, verdict.all); });
  });
  const Value shown = builder.any(findings.shown);
  return select(shown, select(builder.any(findings.hidden), 1, 2), 0);
}

void build_block_mask(ir::ProgramBuilder& program, const Variant& variant) {
  const KernelContext context{program, program.add_kernel("attnjit_block_mask", 1), variant, {}};
  ir::Builder& builder = context.builder;
  const auto host = TensorArguments(program, TensorId::found_block_mask).shape;
  builder.set_blocks(host[0] * host[1] * host[2] * host[3]);
  const TensorArguments output(context, TensorId::found_block_mask);
  std::vector<Value> indices(tensor_axes);
  Value rest = builder.block_index();
  for (int axis = tensor_axes - 1; axis >= 0; rest = rest / output.shape[axis--])
    indices[axis] = rest % output.shape[axis];

  // If the output has one plane but the heads' masks differ, each of its states must hold for all heads.
  const Sequences sequences(context);
  const Value heads =
      select((builder.parameter("head_step", mask_head_step(program, variant)) == 1) & (output.shape[1] == 1),
             sequences.sizes.heads, 1);
  const Value size = context.number("block_size", ir::Type::i32);
  const Position first{indices[2] * size, indices[3] * size};
  const Head head{sequences.in_batch(indices[0]), indices[1]};
  const Rectangle block{head, heads, first, {first.query + size - 1, first.key + size - 1}};
  const Visibility visibility(context);
  const Visibility::Verdict verdict = verdict_on(context, visibility, block, [&](const Head& each) {
    Visibility::Bounds bounds = measure_terms(context, visibility, each, Side::keys, first.key, block.last.key);
    for (const auto& term : measure_terms(context, visibility, each, Side::queries, first.query, block.last.query))
      bounds.push_back(term);
    return bounds;
  });
  const Variable state(builder, select(verdict.some, 2, 0));
  builder.when(builder.any(verdict.some & !verdict.all), [&] { state.set(state_of(context, visibility, block)); });
  builder.store_global(output.address(indices), {state}, 4, builder.lane() == 0);
}

}  // namespace attnjit::attention
