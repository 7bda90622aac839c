#include "tile/pipeline/work_queue.hpp"

#include "ir/fragments.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::tile {
namespace {

constexpr int chunk_words = ir::chunk_bytes / 4;

}  // namespace

WorkQueue::Buffer::Buffer(SharedLayout& layout, int words, int stages)
    : words(round_up(words, chunk_words)),
      messages(layout.add("work", stages * this->words * 4, ir::chunk_bytes)),
      barriers(layout, "work barriers", stages) {}

WorkQueue::WorkQueue(ir::Builder& builder, const Buffer& buffer, int reader_warps)
    : words_(buffer.words),
      messages_(buffer.messages.allocate(builder)),
      ring_(builder, buffer.barriers, 1, reader_warps * builder.cluster()) {}

void WorkQueue::Writer::push(Message message) const {
  message.resize(queue_.words_, 0);
  queue_.ring_.builder->cluster() == 1 ? send_to_block(message) : send_to_cluster(message);
  if (queue_.ring_.stages == 1) ring_.wait();
}

// Each of the first few lanes serves the block of its own rank.
void WorkQueue::Writer::send_to_cluster(const Message& message) const {
  ir::Builder& builder = *queue_.ring_.builder;
  const int bytes = 4 * queue_.words_;
  const Value serves = builder.lane() < builder.cluster();
  ring_.fill_together(bytes, [&](const Value& stage, const ir::SharedAddress& full) {
    builder.peer_arrive(full, builder.lane(), serves & (builder.lane() > 0), bytes);
    for (int n = 0; n < queue_.words_; n += chunk_words) {
      builder.peer_store(queue_.slot(stage, n), builder.lane(), serves, full,
                         std::span(message).subspan(n).first<chunk_words>());
    }
  });
}

void WorkQueue::Writer::send_to_block(const Message& message) const {
  ir::Builder& builder = *queue_.ring_.builder;
  ring_.write([&](const Value& stage) {
    builder.in_lanes(builder.lane() == 0, [&] {
      for (int n = 0; n < queue_.words_; n += chunk_words) {
        builder.store_shared(queue_.slot(stage, n), {message.begin() + n, message.begin() + n + chunk_words});
      }
    });
  });
}

WorkQueue::Message WorkQueue::Receiver::take() const {
  ir::Builder& builder = *queue_.ring_.builder;
  const Value stage = ring_.wait();
  Message message;
  for (int first = 0; first < queue_.words_; first += chunk_words) {
    // The broadcast lets the compiler keep the words in uniform registers.
    for (const Value& word : builder.load_shared(queue_.slot(stage, first), ir::Type::i32, ir::chunk_bytes))
      message.push_back(builder.broadcast(word));
  }
  builder.cluster() == 1 ? ring_.give_back() : builder.peer_arrive(queue_.ring_.empty(stage), 0, builder.lane() == 0);
  ring_.advance();
  return message;
}

WorkQueue::Reader::Reader(const WorkQueue& queue) : builder_(*queue.ring_.builder), receiver_(queue) {
  while (std::ssize(words_) < queue.words_) words_.emplace_back(builder_, ir::Type::i32);
  next();
}

void WorkQueue::Reader::next() const {
  const Message message = receiver_.take();
  for (std::size_t n = 0; n < words_.size(); ++n) words_[n].set(message[n]);
}

void WorkQueue::Reader::for_each(const std::function<void(const Message&)>& body) const {
  builder_.loop([&] {
    builder_.break_if(closed());
    body(current());
    next();
  });
}

}  // namespace attnjit::tile
