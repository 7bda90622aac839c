// How one warp tells the others of a persistent thread block which tile is next, so that only it does the divisions
// that find the tile. In a cluster, a warp of the first block tells those of all the blocks.
#pragma once

#include <array>

#include "tile/pipeline/ring.hpp"

namespace attnjit::tile {

class WorkQueue {
 public:
  /// A message is a few 32-bit words. Its first must never be negative, since that marks the end of the queue.
  using Message = std::vector<Value>;

  /// The declaration of a queue whose messages have `words` words, and whose writer can run up to `stages` messages
  /// ahead.
  struct Buffer {
    Buffer(SharedLayout& layout, int words, int stages);

    int words;
    SharedSlot messages;
    Ring::Barriers barriers;
  };

  /// `reader_warps` is the number in each block.
  WorkQueue(ir::Builder& builder, const Buffer& buffer, int reader_warps);

  class Writer {
   public:
    explicit Writer(const WorkQueue& queue) : queue_(queue), ring_(queue.ring_) {}

    /// Sends a message. If the queue has one stage, this returns only when all readers have taken it, so that the next
    /// tile is picked as late as possible.
    void push(Message message) const;
    void close() const { push({-1}); }

   private:
    void send_to_block(const Message& message) const;
    void send_to_cluster(const Message& message) const;

    const WorkQueue& queue_;
    RingWriter ring_;
  };

  /// One warp's place in the queue.
  class Receiver {
   public:
    explicit Receiver(const WorkQueue& queue) : queue_(queue), ring_(queue.ring_) {}

    /// Waits for the next message.
    Message take() const;

   private:
    const WorkQueue& queue_;
    RingReader ring_;
  };

  /// A receiver that keeps its current message.
  class Reader {
   public:
    /// Waits for the first message, and makes it the current one.
    explicit Reader(const WorkQueue& queue);

    Value closed() const { return words_[0] < 0; }
    Message current() const { return {words_.begin(), words_.end()}; }
    void next() const;

    /// Emits `body` for the current message and each later one.
    void for_each(const std::function<void(const Message&)>& body) const;

   private:
    ir::Builder& builder_;
    Receiver receiver_;
    std::vector<Variable> words_;
  };

 private:
  ir::SharedAddress slot(const Value& stage, int word) const { return messages_ + (stage * words_ + word) * 4; }

  int words_;
  ir::SharedAddress messages_;
  Ring ring_;
};

}  // namespace attnjit::tile
