// Where no copy goes straight to shared memory, loaded chunks wait in registers while a matmul hides their latency.
#pragma once

#include <vector>

#include "ir/builder.hpp"

namespace attnjit::tile {

class HeldChunks {
 public:
  /// Chunks are held only on the path on which they are `wanted`.
  HeldChunks(ir::Builder& builder, const ir::Value& wanted) : builder_(&builder), wanted_(wanted) {}

  void hold(const ir::SharedAddress& to, const std::vector<ir::Value>& words);
  /// The other path calls this. Without it, a compiler would keep the registers all round a loop.
  void clear() const;
  /// Writes the chunks to shared memory. That must come before the barrier after which they are read.
  void store() const;

 private:
  struct Chunk {
    ir::Variable base;
    int displacement;
    int buffer;
    std::vector<ir::Variable> words;
  };

  ir::Builder* builder_;
  ir::Value wanted_;
  std::vector<Chunk> chunks_;
};

}  // namespace attnjit::tile
