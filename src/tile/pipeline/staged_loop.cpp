#include "tile/pipeline/staged_loop.hpp"

#include <algorithm>

namespace attnjit::tile {

void start_group(ir::Builder& builder, const Value& wanted, const ir::Body& load) {
  // A wait that counts instructions can only leave a group running if that group is never empty while older ones run.
  // So a group that would be empty waits for the older ones instead.
  const ir::Body drain = [&] { builder.wait(ir::Queue::copies, 0); };
  builder.when(wanted, load, builder.target().waits_count_instructions ? drain : ir::Body());
  builder.commit(ir::Queue::copies);
}

void staged_loop(ir::Builder& builder, const Value& steps, int stages, const StagedStep& load,
                 const StagedStep& compute) {
  const auto start = [&](const Value& step) { start_group(builder, step < steps, [&] { load(step, step % stages); }); };
  const int ahead = stages - 1;
  for (int step = 0; step < ahead; ++step) start(step);
  builder.repeat(steps, [&](const Value& step) {
    if (ahead == 0) {
      builder.sync_block();
      start(step);
    }
    builder.wait(ir::Queue::copies, std::max(ahead - 1, 0));
    builder.sync_block();
    if (ahead > 0) start(step + ahead);
    compute(step, step % stages);
  });
}

}  // namespace attnjit::tile
