// The planner: one thread block that goes through the sequences three times. It adds up what they cost, chooses how
// many blocks of keys an item may have, and writes the table.
#include <array>

#include "attention/planning/cost_model.hpp"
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
constexpr float streaming_cost = 0.75F;

class Planner {
 public:
  Planner(const KernelContext& context, const WorkPlan& plan)
      : builder_(context.builder),
        plan_(plan),
        sequences_(context),
        costs_(sequences_, plan.shape),
        table_(plan.table.in(context)),
        over_block_(builder_, all_classes + 1),
        blocks_(builder_.parameter("blocks", plan.blocks)) {}

  void emit() const {
    const Totals totals = add_up();
    const Value limit = choose_limit(totals);
    const Value top = costs_.top_item(totals.longest, limit);
    write_header(totals, top, write_entries(limit, top));
  }

 private:
  struct Totals {
    /// What each list would cost if nothing were cut, and the average thread block's share of both.
    std::array<Value, PlanTable::lists> costs;
    Value fair;
    Value longest;
  };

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
      const Demand demand = costs_.demand(slot);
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
      const Value time = costs_.finishing_time(costs_.limit(builder_.warp(), totals.fair), totals.longest, blocks_);
      // Positive floats compare as their bits do, and the lowest bits can carry the candidate's number.
      const Value bid = (bit_cast(time, ir::Type::i32) & -planner_warps) | builder_.warp();
      best.set(over_block_({bid}, {ir::min})[0] % planner_warps);
    });
    return costs_.limit(best, totals.fair);
  }

  // Returns the number of items in each class of each list, and then the number of rows that are cut.
  std::vector<Variable> write_entries(const Value& limit, const Value& top) const {
    builder_.comment("Write each sequence's entry");
    const Value room = builder_.parameter("partial_room", plan_.room);
    const Value running_rows = builder_.parameter("running_rows", plan_.running_rows);
    const Variable asked(builder_, Value(0));
    std::vector<Variable> totals;
    while (totals.size() <= all_classes) totals.emplace_back(builder_, Value(0));
    for_slots([&](const Value& slot) {
      const Demand demand = costs_.demand(slot);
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
      std::vector<Value> words(all_classes + 1, select(is_cut, demand.rows, 0));
      for (int n = 0; n < all_classes; ++n) words[n] = select(own == n, demand.tiles * splits, 0);
      const std::vector<RunningSum> sums = over_block_.running_sums(words);
      for (std::size_t n = 0; n < sums.size(); ++n) {
        words[n] = totals[n] + sums[n].before;
        totals[n].set(totals[n] + sums[n].total);
      }
      words.insert(words.end(), {running_rows + place, splits, 0});
      store(table_.address(slot, 0), words, slot < sequences_.sizes.slots);
    });
    return totals;
  }

  void write_header(const Totals& totals, const Value& top, const std::vector<Variable>& counts) const {
    std::vector<Value> ends;
    for (int n = 0; n < all_classes; ++n) ends.push_back(counts[n] + (n % PlanTable::classes == 0 ? 0 : ends.back()));

    // The lists get thread blocks in proportion to their costs, but each needs enough to finish its largest items in
    // time.
    const Value rounds = max(nearest_integer(fma(totals.fair, reciprocal(top), -0.45F)), 1);
    const Value both = max(fma(totals.costs[1], streaming_cost, totals.costs[0]), 1.0F);
    Value starters = nearest_integer(as_float(blocks_) * totals.costs[0] * reciprocal(both));
    starters = min(starters, blocks_ - ceil_div(counts[PlanTable::classes].get(), rounds));
    starters = max(max(starters, ceil_div(counts[0].get(), rounds)), blocks_ - ends.back());
    starters = max(min(min(starters, ends[PlanTable::classes - 1]), blocks_), 0);

    std::vector<Value> words{starters, blocks_ - starters, starters, counts.back()};
    words.insert(words.end(), ends.begin(), ends.end());
    store(table_.address(0), words, builder_.thread_index() == 0);
  }

  void store(const Value& address, const std::vector<Value>& words, const Value& condition) const {
    for (int n = 0; n < std::ssize(words); n += 4)
      builder_.store_global(address + 4 * n, {words.begin() + n, words.begin() + n + 4}, 16, condition);
  }

  ir::Builder& builder_;
  const WorkPlan& plan_;
  Sequences sequences_;
  CostModel costs_;
  PlanTable table_;
  BatchExchange over_block_;
  Value blocks_;
};

}  // namespace

void build_planner(const KernelContext& main, const WorkPlan& plan) {
  ir::Builder& builder = main.program.add_kernel_before(main.builder, main.builder.name() + "_plan", planner_warps);
  builder.await_earlier();
  builder.set_blocks(min(plan.blocks, 1));
  Planner({main.program, builder, main.variant, main.tiling}, plan).emit();
}

}  // namespace attnjit::attention
