// Declaring a kernel's shared memory before any of its code is built.
//
// A kernel declares each buffer once, in a `SharedLayout`. Choosing a schedule asks that layout how much memory the
// kernel needs, and building the kernel allocates the very same buffers, so the two can't disagree.
#pragma once

#include <algorithm>
#include <string_view>

#include "ir/builder.hpp"

namespace attnjit::tile {

/// The place of one buffer in a kernel's shared memory.
struct SharedSlot {
  /// Allocates the buffer. A kernel must allocate its buffers in the order in which they were declared.
  ir::SharedAddress allocate(ir::Builder& builder) const;

  std::string_view name;
  int offset = 0;
  int bytes = 0;
  int alignment = 1;
};

class SharedLayout {
 public:
  /// Declares a buffer after all earlier ones. The name must be a constant.
  SharedSlot add(std::string_view name, int bytes, int alignment);
  /// Returns where the last buffer ends.
  int bytes() const { return bytes_; }

  /// Makes `budget` count at least this many bytes. What the buffers don't take of them is a margin.
  void reserve(int total) { reserved_ = std::max(reserved_, total); }
  /// Returns what a GPU must have for this kernel to be chosen.
  int budget() const { return std::max(bytes_, reserved_); }

 private:
  int bytes_ = 0;
  int reserved_ = 0;
};

}  // namespace attnjit::tile
