#include "attention/planning/plan_table.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {

PlanTable::PlanTable(ir::ProgramBuilder& program, const Variant& variant)
    : slots_(Sizes::on_host(program, variant).slots),
      start_(program.workspace((widen(slots_) * entry_words + header_words) * 4)) {}

PlanTable PlanTable::in(const KernelContext& context) const {
  PlanTable table = *this;
  table.builder_ = &context.builder;
  table.slots_ = Sizes::in_kernel(context).slots;
  table.start_ = context.builder.parameter("plan_table", start_);
  return table;
}

std::vector<Value> PlanTable::read(const Value& address, int words) const {
  std::vector<Value> values = builder_->load_global(address, ir::Type::i32, 4 * words);
  for (Value& value : values) value = builder_->broadcast(value);
  return values;
}

// In each round the lanes look at evenly spaced slots, which leaves the slots between two of them.
Value PlanTable::search(const Value& column, const Value& number) const {
  ir::Builder& builder = *builder_;
  const Variable first(builder, Value(0));
  const Variable count(builder, slots_);
  builder.loop([&] {
    builder.break_if(count <= 1);
    const Value step = ceil_div(count.get(), builder.target().lanes);
    const Value further = builder.lane() * step;
    const Value word = builder.load_global(address(first + further, column), ir::Type::i32, 4, further < count)[0];
    const Value passed = (further > 0) & (further < count) & (word <= number);
    const Value skipped = builder.broadcast(sum_over_lanes(builder, select(passed, step, 0)));
    first.set(first + skipped);
    count.set(min(step, count - skipped));
  });
  return first;
}

}  // namespace attnjit::attention
