// A Launch holds what all the blocks of one launch share: the arguments and global memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <span>
#include <vector>

#include "runtime/device.hpp"
#include "runtime/sim/code.hpp"
#include "runtime/sim/signals.hpp"

namespace attnjit::sim {

enum class Access : std::uint8_t { read, write };

class Launch {
 public:
  Launch(const Code& code, const ir::RecipeValues& values, std::span<const runtime::Region> regions);

  /// Returns the host's memory at `address`, after checking its bounds and its alignment.
  std::byte* global(ir::Word address, int bytes, int alignment, Access access) const;

  const Code& code;
  /// There is one argument for each parameter. A tensor map's argument is its index in `maps`.
  std::vector<ir::Word> arguments;
  std::vector<ir::TensorMap<ir::Word>> maps;
  std::atomic<bool> failed = false;
  Signals signals;

 private:
  std::span<const runtime::Region> regions_;
};

}  // namespace attnjit::sim
