#include "attention/redo.hpp"

namespace attnjit::attention {
namespace {

constexpr int word_bytes = 4;

}  // namespace

Redo::Redo(ir::Builder& builder, int consumer_warps)
    : warps_(consumer_warps),
      reports_(builder.shared_buffer("marks", consumer_warps * word_bytes, word_bytes)),
      ring_(builder, "marks", 1, consumer_warps, 1) {}

void Redo::pick(const WorkQueue::Writer& queue, const std::function<void(const Push&)>& all_tiles) const {
  ir::Builder& builder = *ring_.builder;
  const Variable marks(builder, Value(-1));
  builder.repeat(rounds, [&](const Value& round) {
    builder.when(round > 0, [&] { marks.set(all_marks()); });
    builder.when(marks != 0, [&] {
      all_tiles([&](const WorkQueue::Message& message) {
        builder.when((marks & 1) != 0, [&] { queue.push(message); });
        marks.set(rotate_left(marks, 31));
      });
    });
    queue.close();
  });
}

Value Redo::all_marks() const {
  ir::Builder& builder = *ring_.builder;
  tile::RingReader(ring_).wait();
  Value marks = 0;
  for (int warp = 0; warp < warps_; ++warp)
    marks = marks | builder.load_shared(reports_ + warp * word_bytes, ir::Type::i32, word_bytes)[0];
  return builder.broadcast(marks);
}

Redo::Marks::Marks(const Redo& redo, const tile::Team& team)
    : redo_(redo), warp_(team.warp), marks_(*team.builder, Value(0)), bit_(*team.builder, Value(1)) {}

void Redo::Marks::add(const Value& wrong) const {
  marks_.set(marks_ | select(wrong, bit_, 0));
  bit_.set(rotate_left(bit_, 1));
}

void Redo::Marks::report() const {
  ir::Builder& builder = *redo_.ring_.builder;
  tile::RingWriter(redo_.ring_).write([&](const Value&) {
    builder.in_lanes(builder.lane() == 0, [&] { builder.store_shared(redo_.reports_ + warp_ * word_bytes, {marks_}); });
  });
}

}  // namespace attnjit::attention
