#include "tile/pipeline/ring.hpp"

#include <bit>

namespace attnjit::tile {
namespace {

constexpr int barrier_bytes = 8;

bool wraps_by_itself(int stages) { return std::has_single_bit(static_cast<unsigned>(stages)); }

// In a pair of blocks, the first one's commit arrives in both.
void arrive_after_products(ir::Builder& builder, const ir::SharedAddress& barrier) {
  builder.when(builder.rank() == 0,
               [&] { builder.in_lanes(builder.elect(), [&] { builder.tcgen05_commit(barrier); }); });
}

}  // namespace

Ring::Barriers::Barriers(SharedLayout& layout, std::string_view name, int stages)
    : slot(layout.add(name, 2 * stages * barrier_bytes, barrier_bytes)), stages(stages) {}

Ring::Ring(ir::Builder& builder, const Barriers& declared, Writers writers, int readers)
    : builder(&builder),
      stages(declared.stages),
      is_copied(writers.copy),
      is_multicast(writers.multicast),
      barriers(declared.slot.allocate(builder)) {
  builder.in_lanes(Value(stages > 0) & (builder.thread_index() == 0), [&] {
    for (int stage = 0; stage < stages; ++stage) {
      builder.mbarrier_init(full(stage), writers.warps * (is_copied ? builder.target().lanes : 1));
      builder.mbarrier_init(empty(stage), readers * (is_multicast ? builder.cluster() : 1));
    }
    builder.proxy_fence();
  });
}

ir::SharedAddress Ring::full(const Value& stage) const { return barriers + stage * barrier_bytes; }
ir::SharedAddress Ring::empty(const Value& stage) const { return full(stage + full_barriers); }

Ring Ring::only(const Value& stage) const {
  Ring ring = *this;
  ring.stages = 1;
  ring.barriers = full(stage);
  return ring;
}

Value StageCursor::stage() const {
  const Value count = count_;
  return wraps_by_itself(stages_) ? count % stages_ : select(count < stages_, count, count - stages_);
}

Value StageCursor::lap() const {
  return wraps_by_itself(stages_) ? count_ / stages_ % 2 : select(count_ < stages_, 0, 1);
}

void StageCursor::advance() const {
  const Value next = count_ + 1;
  count_.set(wraps_by_itself(stages_) ? next : select(next == 2 * stages_, 0, next));
}

// A new barrier counts as having completed an odd phase, so on the first lap a writer doesn't wait.
void RingWriter::wait() const { ring_.builder->mbarrier_wait(ring_.empty(cursor_.stage()), cursor_.lap() ^ 1); }

Value RingWriter::acquire() const {
  const Value stage = cursor_.stage();
  wait();
  cursor_.advance();
  return stage;
}

void RingWriter::fill(int bytes, const std::function<void(const Value&, const ir::SharedAddress&)>& loads) const {
  ir::Builder& builder = *ring_.builder;
  const Value stage = acquire();
  builder.in_lanes(builder.elect(), [&] {
    builder.mbarrier_expect(ring_.full(stage), bytes);
    loads(stage, ring_.full(stage));
  });
}

void RingWriter::fill_together(int bytes,
                               const std::function<void(const Value&, const ir::SharedAddress&)>& loads) const {
  ir::Builder& builder = *ring_.builder;
  const Value stage = acquire();
  builder.in_lanes(builder.elect(), [&] { builder.mbarrier_expect(ring_.full(stage), bytes); });
  builder.sync_warp();
  loads(stage, ring_.full(stage));
}

void RingWriter::write(const std::function<void(const Value&)>& stores) const {
  ir::Builder& builder = *ring_.builder;
  const Value stage = acquire();
  stores(stage);
  builder.sync_warp();
  builder.mbarrier_arrive(ring_.full(stage), builder.lane() == 0);
}

void RingWriter::copy(const std::function<void(const Value&)>& copies) const {
  const Value stage = acquire();
  copies(stage);
  ring_.builder->mbarrier_arrive_after_copies(ring_.full(stage));
}

void RingWriter::fill_after_products() const {
  arrive_after_products(*ring_.builder, ring_.full(cursor_.stage()));
  cursor_.advance();
}

void RingReader::release_after_products() const {
  arrive_after_products(*ring_.builder, ring_.empty(stage()));
  advance();
}

// A warp that copies doesn't wait for its copies, so it can't fence them. Its readers do that instead.
Value RingReader::wait() const {
  const Value current = wait_to_load();
  if (ring_.is_copied) ring_.builder->proxy_fence();
  return current;
}

Value RingReader::wait_to_load() const {
  const Value current = stage();
  ring_.builder->mbarrier_wait(ring_.full(current), cursor_.lap());
  return current;
}

void RingReader::skip() const {
  wait_to_load();
  release();
}

void RingReader::give_back(const Value& condition) const {
  ir::Builder& builder = *ring_.builder;
  if (!ring_.is_multicast) return builder.mbarrier_arrive(ring_.empty(stage()), condition & (builder.lane() == 0));
  builder.peer_arrive(ring_.empty(stage()), builder.lane(), condition & (builder.lane() < builder.cluster()));
}

void RingReader::release() const {
  give_back();
  advance();
}

}  // namespace attnjit::tile
