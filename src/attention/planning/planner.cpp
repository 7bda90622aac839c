// The planner: one thread block that goes through the sequences three times. It adds up what they cost, chooses how
// many blocks of keys an item may have, and writes the table.
#include <array>

#include "attention/planning/demand_notes.hpp"
#include "attention/planning/work_plan.hpp"
#include "attention/work/block_exchange.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// Each warp tries one of the limits.
constexpr int planner_warps = CostModel::candidates;

constexpr int all_classes = PlanTable::lists * PlanTable::classes;

// The least cost of an item in each class but the last, as a fraction of the top item's.
constexpr std::array<float, PlanTable::classes - 1> class_floors{0.7F, 0.45F, 0.2F};

// While other thread blocks are busy with matmuls, one that streams keys gets more than its share of the memory's
// bandwidth. A block of keys then takes it this fraction of the time that it takes them.
constexpr float streaming_cost = 0.85F;

class Planner {
 public:
  Planner(const KernelContext& context, const WorkPlan& plan)
      : builder_(context.builder),
        plan_(plan),
        sequences_(context),
        costs_(sequences_, plan.shape),
        notes_(sequences_, costs_),
        table_(plan.table.in(context)),
        over_block_(builder_, all_classes + 1),
        blocks_(builder_.parameter("blocks", plan.blocks)),
        is_final_(builder_, !notes_.in_use()),
        header_(words(PlanTable::header_words)),
        entry_(words(PlanTable::entry_words)) {}

  void emit() const {
    builder_.when(
        notes_.in_use(),
        [&] {
          builder_.peeking([&] { notes_.take(); });
          builder_.sync_block();
        },
        [&] { builder_.await_earlier(); });
    builder_.loop([&] {
      const Totals totals = add_up();
      const Value limit = choose_limit(totals);
      const Value top = costs_.top_item(totals.longest, limit);
      make_header(totals, top, make_entries(limit, top));
      builder_.break_if(is_final_);

      builder_.comment("Wait, and plan again if the lengths have changed");
      builder_.await_earlier();
      is_final_.set(true);
      const Value stands = over_block_({select(notes_.renew(), 1, 0)}, {ir::max})[0] == 0;
      store_entry(builder_.thread_index(), stands);
      builder_.break_if(stands);
    });
    store(table_.address(0), header_, builder_.thread_index() == 0);
  }

 private:
  struct Totals {
    /// What each list would cost if nothing were cut, and the average thread block's share of both.
    std::array<Value, PlanTable::lists> costs;
    Value fair;
    Value longest;
  };

  std::vector<Variable> words(std::size_t count) const {
    std::vector<Variable> all;
    while (all.size() < count) all.emplace_back(builder_, Value(0));
    return all;
  }

  void for_slots(const std::function<void(const Value&)>& visit) const {
    const int threads = planner_warps * builder_.target().lanes;
    builder_.repeat(ceil_div(sequences_.sizes.slots, threads),
                    [&](const Value& round) { visit(round * threads + builder_.thread_index()); });
  }

  Totals add_up() const {
    builder_.comment("Add up what the sequences cost");
    const Variable multiplying(builder_, Value(0.0F));
    const Variable streaming(builder_, Value(0.0F));
    const Variable longest(builder_, Value(1));
    for_slots([&](const Value& slot) {
      const Demand demand = notes_(slot);
      const Value cost = costs_.price(demand, 1).total;
      multiplying.set(multiplying + select(demand.streams, 0.0F, cost));
      streaming.set(streaming + select(demand.streams, cost, 0.0F));
      longest.set(max(longest, demand.walk));
    });
    const std::vector<Value> all = over_block_({multiplying, streaming, longest}, {ir::add, ir::add, ir::max});
    return {{all[0], all[1]}, (all[0] + all[1]) * reciprocal(as_float(blocks_)), all[2]};
  }

  Value choose_limit(const Totals& totals) const {
    builder_.comment("Choose the limit with which the call ends soonest");
    const Variable best(builder_, Value(0));
    builder_.when(totals.longest > costs_.limit(CostModel::candidates - 1, totals.fair), [&] {
      const Value time =
          costs_.finishing_time(std::cref(notes_), costs_.limit(builder_.warp(), totals.fair), totals.longest, blocks_);
      // Positive floats compare as their bits do, and the lowest bits can carry the candidate's number.
      const Value bid = (bit_cast(time, ir::Type::i32) & -planner_warps) | builder_.warp();
      best.set(over_block_({bid}, {ir::min})[0] % planner_warps);
    });
    return costs_.limit(best, totals.fair);
  }

  // Returns the number of items in each class of each list, and then the number of rows that are cut.
  std::vector<Variable> make_entries(const Value& limit, const Value& top) const {
    builder_.comment("Work out each sequence's entry");
    const Value room = builder_.parameter("partial_room", plan_.room);
    const Value running_rows = builder_.parameter("running_rows", plan_.running_rows);
    const Variable asked(builder_, Value(0));
    std::vector<Variable> totals = words(all_classes + 1);
    for_slots([&](const Value& slot) {
      const Demand demand = notes_(slot);
      const Value wanted = costs_.splits(demand, limit);
      const Value needed = multiply_wide(demand.rows, wanted);
      const Value partials = select((wanted > 1) & (needed <= room), narrow(needed), 0);
      const RunningSum earlier = over_block_.running_sums({partials})[0];
      const Value place = asked + earlier.before;
      asked.set(min(asked + earlier.total, room));
      const Value is_cut = (partials > 0) & within(place, room - partials + 1);
      const Value splits = select(is_cut, wanted, 1);

      Value own = select(demand.streams, PlanTable::classes, 0);
      for (const float floor : class_floors)
        own = own + select(costs_.price(demand, splits).largest < top * floor, 1, 0);
      std::vector<Value> terms(all_classes + 1, select(is_cut, demand.rows, 0));
      for (int n = 0; n < all_classes; ++n) terms[n] = select(own == n, demand.tiles * splits, 0);
      const std::vector<RunningSum> sums = over_block_.running_sums(terms);
      for (std::size_t n = 0; n < sums.size(); ++n) {
        entry_[n].set(totals[n] + sums[n].before);
        totals[n].set(totals[n] + sums[n].total);
      }
      entry_[PlanTable::first_partial].set(running_rows + place);
      entry_[PlanTable::splits].set(splits);
      store_entry(slot, is_final_);
    });
    return totals;
  }

  void make_header(const Totals& totals, const Value& top, const std::vector<Variable>& counts) const {
    std::vector<Value> ends(all_classes);
    for (int n = 0; n < all_classes; ++n) ends[n] = counts[n] + (n % PlanTable::classes == 0 ? 0 : ends[n - 1]);

    // The lists get thread blocks in proportion to their costs, but half of all are enough to keep memory busy.
    // Besides, each list needs enough to finish its largest items in time.
    const Value rounds = max(nearest_integer(fma(totals.fair, reciprocal(top), -0.2F)), 1);
    const Value both = max(fma(totals.costs[1], streaming_cost, totals.costs[0]), 1.0F);
    Value starters = max(nearest_integer(as_float(blocks_) * totals.costs[0] * reciprocal(both)), blocks_ / 2);
    starters = min(starters, blocks_ - select(rounds == 1, counts[PlanTable::classes], 0));
    starters = max(max(starters, ceil_div(counts[0].get(), rounds)), blocks_ - ends.back());
    starters = max(min(min(starters, ends[PlanTable::classes - 1]), blocks_), 0);

    header_[PlanTable::counters].set(starters);
    header_[PlanTable::counters + 1].set(blocks_ - starters);
    header_[PlanTable::starters].set(starters);
    header_[PlanTable::cut_rows].set(counts.back());
    for (int n = 0; n < all_classes; ++n) header_[PlanTable::class_ends + n].set(ends[n]);
  }

  void store_entry(const Value& slot, const Value& condition) const {
    store(table_.address(slot, 0), entry_, condition & (slot < sequences_.sizes.slots));
  }

  void store(const Value& address, const std::vector<Variable>& words, const Value& condition) const {
    for (int n = 0; n < std::ssize(words); n += 4)
      builder_.store_global(address + 4 * n, {words.begin() + n, words.begin() + n + 4}, 16, condition);
  }

  ir::Builder& builder_;
  const WorkPlan& plan_;
  Sequences sequences_;
  CostModel costs_;
  DemandNotes notes_;
  PlanTable table_;
  BatchExchange over_block_;
  Value blocks_;
  /// True once the planner has waited for the kernels ahead of it. Until then it may not write to the workspace.
  Variable is_final_;
  /// The table's header, and the last entry that this thread has worked out.
  std::vector<Variable> header_;
  std::vector<Variable> entry_;
};

}  // namespace

void build_planner(const KernelContext& main, const WorkPlan& plan) {
  ir::Builder& builder = main.program.add_kernel_before(main.builder, main.builder.name() + "_plan", planner_warps);
  builder.set_blocks(min(plan.blocks, 1));
  builder.allow_later();
  Planner({main.program, builder, main.variant, main.tiling}, plan).emit();
}

}  // namespace attnjit::attention
