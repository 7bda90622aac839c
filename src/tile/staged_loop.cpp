#include "tile/staged_loop.hpp"

#include <algorithm>

namespace attnjit::tile {

void staged_loop(ir::Builder& builder, const Value& steps, int stages, const StagedStep& load,
                 const StagedStep& compute) {
  const auto start = [&](const Value& step) {
    builder.when(step < steps, [&] { load(step, step % stages); });
    builder.commit(ir::Queue::copies);
  };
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
