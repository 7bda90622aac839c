// Computing again the tiles of a persistent block that went wrong, without leaving the kernel.
//
// The warp that picks the tiles goes through them twice. After the first round each consumer warp reports a word, in
// which bit n % 32 marks its nth tile. The second round has only the marked tiles, and usually none.
#pragma once

#include "attention/work_queue.hpp"

namespace attnjit::attention {

class Redo {
 public:
  /// Of the work queue.
  static constexpr int rounds = 2;

  Redo(ir::Builder& builder, int consumer_warps);

  using Push = std::function<void(const WorkQueue::Message&)>;
  /// Writes both rounds. `all_tiles` must push the same messages each time.
  void pick(const WorkQueue::Writer& queue, const std::function<void(const Push&)>& all_tiles) const;

  /// A consumer warp's side.
  class Marks {
   public:
    Marks(const Redo& redo, const tile::Team& team);

    /// Call it for each tile in turn.
    void add(const Value& wrong) const;
    void report() const;

   private:
    const Redo& redo_;
    Value warp_;
    Variable marks_;
    Variable bit_;
  };

 private:
  /// Waits for the reports, and joins them.
  Value all_marks() const;

  int warps_;
  ir::SharedAddress reports_;
  tile::Ring ring_;
};

}  // namespace attnjit::attention
