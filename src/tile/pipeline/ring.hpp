// Handing the stages of a buffer from the warps that fill them to the warps that use them, and back.
#pragma once

#include <string>

#include "tile/layout/layout.hpp"
#include "tile/layout/shared_layout.hpp"

namespace attnjit::tile {

/// Two mbarriers for each stage. The block must synchronise between making a ring and using it.
struct Ring {
  /// The declaration of a ring's barriers.
  struct Barriers {
    Barriers(SharedLayout& layout, std::string_view name, int stages);

    SharedSlot slot;
    int stages;
  };

  /// `writers` and `readers` count warps. A ring with no stages emits nothing.
  Ring(ir::Builder& builder, const Barriers& declared, int writers, int readers);

  ir::SharedAddress full(const Value& stage) const;
  ir::SharedAddress empty(const Value& stage) const;

  ir::Builder* builder;
  int stages;
  ir::SharedAddress barriers;
};

/// Counts round the stages, and tells alternate laps apart.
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

  // Each waits until the next stage is empty.

  void wait() const;
  /// One lane starts `loads`, which bring `bytes` and report them to the barrier that they are given.
  void fill(int bytes, const std::function<void(const Value& stage, const ir::SharedAddress& full)>& loads) const;

  /// The same, but the whole warp runs `loads`.
  void fill_together(int bytes,
                     const std::function<void(const Value& stage, const ir::SharedAddress& full)>& loads) const;
  /// The warp writes its part of the stage with `stores`.
  void write(const std::function<void(const Value& stage)>& stores) const;

 private:
  Value acquire() const;
  Ring ring_;
  StageCursor cursor_;
};

/// For whole warps.
class RingReader {
 public:
  explicit RingReader(const Ring& ring) : ring_(ring), cursor_(*ring.builder, ring.stages) {}

  Value stage() const { return cursor_.stage(); }

  /// Waits until the current stage is full, and returns it.
  Value wait() const;

  /// Gives the current stage back, and moves on.
  void release() const;

  /// Waits for it and releases it unread.
  void skip() const {
    wait();
    release();
  }

  // The two halves of `release`.
  void give_back(const Value& condition = true) const;
  void advance() const { cursor_.advance(); }

 private:
  Ring ring_;
  StageCursor cursor_;
};

}  // namespace attnjit::tile
