#include "tile/pipeline/staged_loop.hpp"

#include <algorithm>

namespace attnjit::tile {

HeldChunks start_group(ir::Builder& builder, const Value& wanted, const std::function<void(HeldChunks*)>& load) {
  HeldChunks held(builder, wanted);
  ir::Body otherwise;
  if (builder.target().loads_through_registers()) otherwise = [&] { held.clear(); };
  // A wait that counts instructions can only leave a group running if that group is never empty while older ones run.
  // So a group that would be empty waits for the older ones instead.
  if (builder.target().waits_count_instructions) otherwise = [&] { builder.wait(ir::Queue::copies, 0); };
  builder.when(wanted, [&] { load(&held); }, otherwise);
  builder.commit(ir::Queue::copies);
  return held;
}

void staged_loop(ir::Builder& builder, const Value& steps, int stages, const StagedLoad& load,
                 const StagedStep& compute) {
  const auto start = [&](const Value& step) {
    return start_group(builder, step < steps, [&](HeldChunks* held) { load(step, step % stages, held); });
  };
  const int ahead = stages - 1;
  for (int step = 0; step < ahead; ++step) start(step).store();
  builder.repeat(steps, [&](const Value& step) {
    if (ahead == 0) {
      builder.sync_block();
      start(step).store();
    }
    builder.wait(ir::Queue::copies, std::max(ahead - 1, 0));
    builder.sync_block();
    const HeldChunks held = ahead > 0 ? start(step + ahead) : HeldChunks(builder, false);
    compute(step, step % stages);
    held.store();
  });
}

}  // namespace attnjit::tile
