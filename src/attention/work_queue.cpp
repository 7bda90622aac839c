#include "attention/work_queue.hpp"

namespace attnjit::attention {
namespace {

constexpr int message_bytes = 16;
constexpr int stages = 2;

}  // namespace

WorkQueue::WorkQueue(ir::Builder& builder, int reader_warps)
    : messages_(builder.shared_buffer("work", stages * message_bytes, message_bytes)),
      ring_(builder, "work", stages, 1, reader_warps) {}

ir::SharedAddress WorkQueue::slot(const Value& stage) const { return messages_ + stage * message_bytes; }

void WorkQueue::Writer::push(const Message& message) const {
  ir::Builder& builder = *queue_.ring_.builder;
  ring_.write([&](const Value& stage) {
    builder.in_lanes(builder.lane() == 0,
                     [&] { builder.store_shared(queue_.slot(stage), {message.begin(), message.end()}); });
  });
}

WorkQueue::Reader::Reader(const WorkQueue& queue) : queue_(queue), ring_(queue.ring_) {
  while (words_.size() < std::tuple_size_v<Message>) words_.emplace_back(*queue.ring_.builder, ir::Type::i32);
  next();
}

void WorkQueue::Reader::next() const {
  ir::Builder& builder = *queue_.ring_.builder;
  const std::vector<Value> words = builder.load_shared(queue_.slot(ring_.wait()), ir::Type::i32, message_bytes);
  // The broadcast lets the compiler keep the words in uniform registers.
  for (std::size_t n = 0; n < words.size(); ++n) words_[n].set(builder.broadcast(words[n]));
  ring_.release();
}

void WorkQueue::Reader::for_each(const std::function<void(const Message&)>& body) const {
  ir::Builder& builder = *queue_.ring_.builder;
  builder.loop([&] {
    builder.break_if(closed());
    body(current());
    next();
  });
}

}  // namespace attnjit::attention
