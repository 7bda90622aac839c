#include "tile/layout/shared_layout.hpp"

#include "support/arithmetic.hpp"
#include "support/error.hpp"

namespace attnjit::tile {

ir::SharedAddress SharedSlot::allocate(ir::Builder& builder) const {
  const ir::SharedAddress start = builder.shared_buffer(std::string(name), bytes, alignment);
  ensure(ir::split_constant(start.address).second == offset, "the shared buffer {} is not where it was declared", name);
  return start;
}

SharedSlot SharedLayout::add(std::string_view name, int bytes, int alignment) {
  const SharedSlot slot{name, round_up(bytes_, alignment), bytes, alignment};
  bytes_ = slot.offset + bytes;
  return slot;
}

}  // namespace attnjit::tile
