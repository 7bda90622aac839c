#include "attention/planning/demand_notes.hpp"

namespace attnjit::attention {
namespace {

constexpr int note_words = 7;

std::vector<Value> to_words(const Demand& demand) {
  const auto bits = [](const Value& number) { return bit_cast(number, ir::Type::i32); };
  return {demand.tiles,        demand.rows,       demand.walk,
          bits(demand.spread), bits(demand.fill), select(demand.streams, 1, 0),
          demand.segments};
}

Demand from_words(const std::vector<Variable>& words) {
  const auto number = [&](int n) { return bit_cast(words[n], ir::Type::f32); };
  return {words[0], words[1], words[2], number(3), number(4), words[5] != 0, words[6]};
}

int threads_of(const ir::Builder& builder) { return builder.warps() * builder.target().lanes; }

}  // namespace

DemandNotes::DemandNotes(const Sequences& sequences, const CostModel& costs)
    : builder_(sequences.context.builder),
      costs_(costs),
      notes_(builder_.shared_buffer("notes", 4 * note_words * threads_of(builder_), 4)),
      in_use_(builder_.target().has(ir::Feature::early_start) ? sequences.sizes.slots <= threads_of(builder_) : false) {
}

std::vector<Value> DemandNotes::read(const Value& slot) const {
  std::vector<Value> words(note_words);
  for (int n = 0; n < note_words; ++n)
    words[n] = builder_.load_shared(notes_ + (slot * note_words + n) * 4, ir::Type::i32, 4)[0];
  return words;
}

void DemandNotes::write(const std::vector<Value>& words) const {
  for (int n = 0; n < note_words; ++n)
    builder_.store_shared(notes_ + (builder_.thread_index() * note_words + n) * 4, {words[n]});
}

void DemandNotes::take() const { write(to_words(costs_.demand(builder_.thread_index()))); }

Value DemandNotes::renew() const {
  const std::vector<Value> old = read(builder_.thread_index());
  const std::vector<Value> now = to_words(costs_.demand(builder_.thread_index()));
  write(now);
  Value changed = false;
  for (int n = 0; n < note_words; ++n) changed = changed | (old[n] != now[n]);
  return changed;
}

Demand DemandNotes::operator()(const Value& slot) const {
  std::vector<Variable> words;
  while (words.size() < note_words) words.emplace_back(builder_, ir::Type::i32);
  const auto set = [&](const std::vector<Value>& values) {
    for (int n = 0; n < note_words; ++n) words[n].set(values[n]);
  };
  builder_.when(in_use_, [&] { set(read(slot)); }, [&] { set(to_words(costs_.demand(slot))); });
  return from_words(words);
}

}  // namespace attnjit::attention
