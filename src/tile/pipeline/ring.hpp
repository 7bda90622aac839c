// Handing the stages of a buffer from the warps that fill them to the warps that use them, and back.
#pragma once

#include <string>

#include "tile/layout/layout.hpp"
#include "tile/layout/shared_layout.hpp"

namespace attnjit::tile {

/// A ring has two mbarriers for each stage, which signal that the stage is full and that it is empty. The thread block
/// must synchronise between making a ring and using it.
struct Ring {
  /// The declaration of a ring's barriers.
  struct Barriers {
    Barriers(SharedLayout& layout, std::string_view name, int stages);

    SharedSlot slot;
    int stages;
  };

  /// The warps that fill each stage.
  struct Writers {
    Writers(int warps, bool copy = false, bool multicast = false) : warps(warps), copy(copy), multicast(multicast) {}

    int warps;
    /// True if they use `RingWriter::copy`.
    bool copy;
    /// True if they also write to the other thread blocks of their cluster, and so must wait for the readers of all.
    bool multicast;
  };

  /// `readers` is the number of warps in a thread block that use each stage. A ring with no stages emits nothing.
  Ring(ir::Builder& builder, const Barriers& declared, Writers writers, int readers);

  ir::SharedAddress full(const Value& stage) const;
  ir::SharedAddress empty(const Value& stage) const;
  /// Returns one stage as a ring of its own.
  Ring only(const Value& stage) const;

  ir::Builder* builder;
  int stages;
  bool is_copied;
  bool is_multicast;
  ir::SharedAddress barriers;
  /// The barriers for empty stages start after this many for full ones.
  int full_barriers = stages;
};

/// Goes round a ring's stages. `lap` alternates between 0 and 1 on each round, as the barriers' phases do.
class StageCursor {
 public:
  StageCursor(ir::Builder& builder, int stages) : stages_(stages), count_(builder, Value(0)) {}

  Value stage() const;
  Value lap() const;
  void advance() const;

 private:
  int stages_;
  Variable count_;
};

class RingWriter {
 public:
  explicit RingWriter(const Ring& ring) : ring_(ring), cursor_(*ring.builder, ring.stages) {}

  // Each of the methods below first waits until the next stage is empty.

  void wait() const;
  /// Fills the next stage by TMA. One lane runs `loads`, which must bring `bytes` in all and report them to the barrier
  /// that they are given.
  void fill(int bytes, const std::function<void(const Value& stage, const ir::SharedAddress& full)>& loads) const;

  /// Works as `fill` does, except that every lane of the warp runs `loads`.
  void fill_together(int bytes,
                     const std::function<void(const Value& stage, const ir::SharedAddress& full)>& loads) const;
  /// Has the warp write its part of the next stage with ordinary `stores`, and then signals that this part is full.
  void write(const std::function<void(const Value& stage)>& stores) const;
  /// Has the warp start asynchronous `copies` into the next stage, which becomes full when they have all landed.
  void copy(const std::function<void(const Value& stage)>& copies) const;

  /// Lets the next stage become full when the warp's products in tensor memory are over. This one doesn't wait.
  void fill_after_products() const;

 private:
  Value acquire() const;
  Ring ring_;
  StageCursor cursor_;
};

/// One warp's place in a ring that it reads. All lanes of the warp must call its methods together.
class RingReader {
 public:
  explicit RingReader(const Ring& ring) : ring_(ring), cursor_(*ring.builder, ring.stages) {}

  Value stage() const { return cursor_.stage(); }

  /// Waits until the current stage is full and can be read, by wgmma too, and returns it.
  Value wait() const;
  /// Works as `wait` does, for a stage that only ordinary loads will read.
  Value wait_to_load() const;

  /// Gives the current stage back to the writers, and moves on to the next.
  void release() const;

  /// Works as `release` does, but the stage goes back only when the warp's products in tensor memory are over.
  void release_after_products() const;

  /// Waits for the current stage, and releases it without reading it.
  void skip() const;

  // `release` is these two steps together. `give_back` does nothing unless `condition` is true.
  void give_back(const Value& condition = true) const;
  void advance() const { cursor_.advance(); }

 private:
  Ring ring_;
  StageCursor cursor_;
};

}  // namespace attnjit::tile
