#include "attention/splits/split_keys.hpp"

#include "attention/splits/combine.hpp"
#include "attention/splits/even_splits.hpp"

namespace attnjit::attention {
namespace {

Value rows_of_all_splits(const KernelContext& context, const Value& splits) {
  const Sizes sizes = Sizes::on_host(context.program, context.variant);
  return sizes.all_queries(context.variant) * sizes.heads * select(splits > 1, splits, 0);
}

}  // namespace

Blocks Share::of(const Blocks& all, const Block& nothing) const {
  return {max(steps, 1), [at = all.at, first = first_step, idle = steps == 0, nothing](const Value& step) {
            Block block = at(first + step);
            block.index = select(idle, nothing.index, block.index);
            block.first_row = select(idle, nothing.first_row, block.first_row);
            if (block.partial) block.partial = *block.partial | idle;
            if (block.bits) block.bits->exists = block.bits->exists & !idle;
            return block;
          }};
}

std::vector<Value> Share::to_words() const {
  return {first_step, steps, place, select(opens, 1, 0) | select(resumes, 2, 0) | select(is_partial, 4, 0)};
}

Share Share::from_words(std::span<const Value> words) {
  return {.first_step = words[0],
          .steps = words[1],
          .opens = (words[3] & 1) != 0,
          .resumes = (words[3] & 2) != 0,
          .is_partial = (words[3] & 4) != 0,
          .place = words[2]};
}

SplitKeys::SplitKeys(const Sequences& sequences, const WorkShape& shape, Grid grid)
    : context_(sequences.context),
      shape_(shape),
      plan_(context_.tiling.is_planned() ? std::make_optional<WorkPlan>(sequences, shape) : std::nullopt),
      splits_(plan_ ? 1 : even_splits(context_, shape, grid)),
      partials_(context_, plan_ ? widen(plan_->running_rows) + plan_->room : rows_of_all_splits(context_, splits_)) {
  WorkShape split = shape;
  split.heads = shape.heads * splits_;
  if (!plan_) order_ = order_work(sequences, split, grid);
}

void SplitKeys::for_each_item(const VisitItem& visit, const Mailbox& mailbox) const {
  if (plan_) return plan_->for_each_item(visit, mailbox);
  order_([&](WorkItem item) {
    const Value heads = context_.builder.parameter("heads_per_split", shape_.heads);
    item.split = item.head.index / heads;
    item.head.index = item.head.index % heads;
    item.splits = context_.builder.parameter("splits", splits_);
    item.first_partial = narrow(item.head.sequence.first_of_all_queries(context_.variant));
    visit(item);
  });
}

void SplitKeys::for_each_share(const WorkItem& item, const Blocks& all,
                               const std::function<void(const Share&)>& visit) const {
  const Value rows = Sizes::in_kernel(context_).heads * partials_.pitch(item.head.sequence);
  Share share{.opens = item.split == 0, .is_partial = item.splits > 1, .place = item.first_partial + item.split * rows};
  if (has_segments(context_.variant, context_.tiling)) return for_each_segment(item, all, share, visit);
  share.first_step = all.count * item.split / item.splits;
  share.steps = all.count * (item.split + 1) / item.splits - share.first_step;
  visit(share);
}

// An item of a sequence that is cut has one segment, and they count down from that of the last key. Any other item has
// each segment that its tile visits, and keeps its running result in the sequence's own rows of the workspace.
void SplitKeys::for_each_segment(const WorkItem& item, const Blocks& all, const Share& whole,
                                 const std::function<void(const Share&)>& visit) const {
  ir::Builder& builder = context_.builder;
  const Sequence& sequence = item.head.sequence;
  const int blocks = blocks_per_segment(context_.tiling);
  const Value is_cut = whole.is_partial;
  const Value own = max(sequence.keys.count - 1, 0) / (blocks * context_.tiling.block_n) - item.split;
  const Value running = narrow(sequence.first_of_all_queries(context_.variant)) * Sizes::in_kernel(context_).heads;
  const Value running_rows = plan_ ? plan_->running_rows : 0;
  const Variable next(builder, select(whole.opens, 0, all.steps_down_to((own + 1) * blocks)));
  builder.loop([&] {
    const Value first = next;
    const Value segment = select(is_cut, own, all.at(first).index / blocks);
    // The end is never before the first step, even if a list of blocks has been damaged by sequences that overlap.
    const Value end = max(all.steps_down_to(segment * blocks), first + select(is_cut, 0, 1));
    const Value goes_on = (end < all.count) & (!is_cut) & (builder.parameter("running_rows", running_rows) > 0);
    next.set(end);
    visit({.first_step = first,
           .steps = end - first,
           .opens = whole.opens & (first == 0),
           .resumes = (first > 0) & !is_cut,
           .is_partial = is_cut | goes_on,
           .place = select(is_cut, whole.place, running)});
    builder.break_if(!goes_on);
  });
}

void SplitKeys::build_combine() const {
  if (plan_) return attention::build_combine(context_, partials_, *plan_);
  attention::build_combine(context_, partials_, splits_);
}

}  // namespace attnjit::attention
