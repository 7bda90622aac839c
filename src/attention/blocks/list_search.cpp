// The kernel that lists each tile's blocks. A thread block takes one tile, and searches from coarse to fine. First each
// thread applies range analysis to a whole group of blocks. For each group that may be visible, each lane then applies
// it to one block. Last, warps evaluate the mask in the blocks that are still in doubt.
#include "attention/blocks/list_search.hpp"

#include "attention/blocks/block_lists.hpp"
#include "attention/blocks/block_search.hpp"
#include "attention/blocks/mask_summaries.hpp"
#include "attention/work/block_exchange.hpp"
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int list_warps = 16;

// The state that is the same for all tiles of the listing kernel.
struct ListKernel {
  ListKernel(const KernelContext& context, const ListStorage& lists)
      : context(context),
        lists(lists),
        sequences(context),
        visibility(context),
        summaries(context, visibility, other(lists.cut.side), lists.cut.block_rows),
        over_block(context.builder),
        states(context.builder.shared_buffer("states", 4 * context.builder.target().lanes, 4)) {}

  KernelContext context;
  const ListStorage& lists;
  Sequences sequences;
  Visibility visibility;
  MaskSummaries summaries;
  BlockExchange over_block;
  ir::SharedAddress states;
};

// Returns the heads whose masks the list of this head must cover. They are several only if heads share a tile and their
// masks differ.
Head heads_of(const ListKernel& kernel, const Head& first) {
  const int together = kernel.lists.cut.heads;
  if (together == 1) return first;
  const Value group = kernel.sequences.sizes.group;
  const Value differ = kernel.context.builder.parameter("head_step", kernel.lists.head_step) == 1;
  return {first.sequence, first.index, together, select(differ, min(group - first.index % group, together), 1)};
}

// The search for one tile's blocks. All warps take the same branches and reach the same results, but only the first
// writes the list.
class TileSearch {
 public:
  TileSearch(const ListKernel& kernel, const WorkItem& item)
      : kernel_(kernel),
        builder_(kernel.context.builder),
        cut_(kernel.lists.cut),
        lanes_(builder_.target().lanes),
        head_(heads_of(kernel, item.head)),
        tile_{first_row_of(kernel.context.variant, cut_.side, cut_.tile_rows, item), cut_.tile_rows},
        range_(solved_blocks(kernel.visibility, cut_, head_, tile_.first)),
        list_(kernel.lists.of(kernel.context, head_, tile_.first)),
        length_(builder_, Value(0)),
        last_stored_(builder_, Value(expr::far)),
        last_shown_(builder_, Value(expr::far)) {}

  void emit() const {
    const int threads = list_warps * lanes_;
    const Value last_group = range_.last / lanes_;
    const Value groups = select(range_.count > 0, last_group + 1 - first_block() / lanes_, 0);
    builder_.repeat(ceil_div(groups, threads), [&](const Value& round) {
      builder_.comment("Rule out whole groups of blocks");
      const Value step = round * threads + builder_.thread_index();
      const Value group = max(last_group - step, 0);
      const Variable waiting(builder_, select((step < groups) & survey(Grain::group, group).some, group, -1));
      builder_.loop([&] {
        const Value next = kernel_.over_block(waiting, ir::max);
        builder_.break_if(next < 0);
        waiting.set(select(waiting == next, -1, waiting));
        search_group(next);
      });
    });
    builder_.when(builder_.warp() == 0, [&] { finish(); });
  }

 private:
  Value first_block() const { return range_.last + 1 - range_.count; }

  // Returns the scores where the tile meets a block or a group. A tile of keys has one list for all the query heads of
  // its KV head, so its rectangle covers them all if their masks differ.
  Rectangle rectangle(Grain grain, const Value& index) const {
    const int rows = kernel_.summaries.rows(grain);
    const Span walked{index * rows, rows};
    if (cut_.side == Side::queries)
      return {head_, head_.count, {tile_.first, walked.first}, {tile_.last(), walked.last()}};
    const Value heads =
        select(builder_.parameter("head_step", kernel_.lists.head_step) == 1, kernel_.sequences.sizes.group, 1);
    return {{head_.sequence, head_.index * heads}, heads, {walked.first, tile_.first}, {walked.last(), tile_.last()}};
  }

  Visibility::Verdict survey(Grain grain, const Value& index) const {
    return verdict_on(kernel_.context, kernel_.visibility, rectangle(grain, index), [&](const Head& head) {
      Visibility::Bounds bounds = kernel_.summaries.read(head, grain, index);
      for (const auto& own :
           measure_terms(kernel_.context, kernel_.visibility, head, cut_.side, tile_.first, tile_.last()))
        bounds.push_back(own);
      return bounds;
    });
  }

  void search_group(const Value& group) const {
    builder_.comment("Settle a group's blocks, and append those that show");
    const auto block_of = [&](const Value& lane) { return (group + 1) * lanes_ - 1 - lane; };
    const Value block = block_of(builder_.lane());
    const Visibility::Verdict verdict = survey(Grain::block, min(block, range_.last));
    const Value may_show = verdict.some & within(block - first_block(), range_.count);
    const Value in_doubt = may_show & !verdict.all;
    const Variable state(builder_, select(may_show, 2, 0));
    builder_.when(builder_.any(in_doubt), [&] {
      builder_.repeat(lanes_ / list_warps, [&](const Value& round) {
        const Value lane = round * list_warps + builder_.warp();
        builder_.when(builder_.any(in_doubt & (builder_.lane() == lane)), [&] {
          const Value found = state_of(kernel_.context, kernel_.visibility, rectangle(Grain::block, block_of(lane)));
          builder_.in_lanes(builder_.lane() == 0, [&] { builder_.store_shared(kernel_.states + lane * 4, {found}); });
        });
      });
      builder_.sync_block();
      builder_.in_lanes(in_doubt, [&] {
        state.set(builder_.load_shared(kernel_.states + builder_.lane() * 4, ir::Type::i32, 4)[0]);
      });
    });
    builder_.when(builder_.warp() == 0, [&] { append(block, state); });
  }

  void append(const Value& block, const Value& state) const {
    // A block that reaches outside the sequence's queries is marked as partial, since only masking discards what a
    // user's function gives for those rows.
    const Rectangle scores = rectangle(Grain::block, block);
    const Value overhangs = (scores.first.query < 0) | (scores.last.query >= head_.sequence.queries.count);
    const Value shows = state != 0;
    const RunningSum shown = running_sum(builder_, select(shows, 1, 0));
    const Value step = length_ + shown.before;
    const Value is_stored = shows & (step < list_.room);
    builder_.store_global(list_.place(step), {StoredList::word(block, (state == 1) | overhangs)}, 4, is_stored);
    length_.set(length_ + shown.total);
    last_stored_.set(select(is_stored, block, last_stored_));
    last_shown_.set(select(shows, block, last_shown_));
  }

  void finish() const {
    const auto store = [&](const Value& address, const Value& word) {
      builder_.store_global(address, {word}, 4, builder_.lane() == 0);
    };
    builder_.when(length_ > list_.room, [&] {
      const Value last_stored = over_warp(builder_, last_stored_, ir::min);
      builder_.sync_warp();
      store(list_.place(list_.room - 1), StoredList::word(last_stored, true));
      length_.set(list_.room + last_stored - over_warp(builder_, last_shown_, ir::min));
    });
    builder_.when(Value(cut_.side == Side::queries) & (length_ == 0), [&] {
      store(list_.place(0), StoredList::word(block_beyond_the_keys(head_.sequence, cut_.block_rows).index, true));
      length_.set(1);
    });
    store(list_.start, length_);
  }

  const ListKernel& kernel_;
  ir::Builder& builder_;
  Cut cut_;
  int lanes_;
  Head head_;
  Span tile_;
  BlockRange range_;
  StoredList list_;
  Variable length_;
  // The last block that this lane has stored in the list, and the last that it has found to be visible. They can differ
  // only if the list is full.
  Variable last_stored_;
  Variable last_shown_;
};

}  // namespace

void build_list_search(const KernelContext& reader, const ListStorage& lists) {
  ir::Builder& builder = reader.program.add_kernel_before(reader.builder, reader.builder.name() + "_lists", list_warps);
  builder.await_earlier();
  const ListKernel kernel({reader.program, builder, reader.variant, {}}, lists);
  order_work(kernel.sequences, {lists.cut.side, lists.cut.tile_rows, lists.heads})([&](const WorkItem& item) {
    const Value leads = item.head.index % kernel.sequences.sizes.group % lists.cut.heads == 0;
    builder.when(lists.cut.heads == 1 ? Value(true) : leads, [&] { TileSearch(kernel, item).emit(); });
  });
}

}  // namespace attnjit::attention
