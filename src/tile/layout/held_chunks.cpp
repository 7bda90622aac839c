#include "tile/layout/held_chunks.hpp"

namespace attnjit::tile {

void HeldChunks::hold(const ir::SharedAddress& to, const std::vector<ir::Value>& words) {
  const auto [base, displacement] = ir::split_constant(to.address);
  Chunk& chunk = chunks_.emplace_back(Chunk{{*builder_, base}, static_cast<int>(displacement), to.buffer, {}});
  for (const ir::Value& word : words) chunk.words.emplace_back(*builder_, word);
}

void HeldChunks::clear() const {
  for (const Chunk& chunk : chunks_) {
    chunk.base.set(0);
    for (const ir::Variable& word : chunk.words) word.set(0);
  }
}

void HeldChunks::store() const {
  if (chunks_.empty()) return;
  builder_->when(wanted_, [&] {
    for (const Chunk& chunk : chunks_) {
      builder_->store_shared({chunk.buffer, chunk.base + chunk.displacement}, {chunk.words.begin(), chunk.words.end()});
    }
  });
}

}  // namespace attnjit::tile
