// How the warpgroups of the specialised forward keep out of each other's way.
#pragma once

#include "attention/problem/tiling.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {

/// The turns that warpgroups take at the matrix units and at the exponentials. A kind of turn whose switch is off emits
/// nothing.
struct Turns {
  Turns(const tile::Team& team, const Tiling& tiling)
      : matmuls(team, tiling.uses(Switch::ping_pong)), exponentials(team, tiling.uses(Switch::softmax_turns)) {}

  /// A warpgroup that leaves out a block of keys must still take its turns, or the others would wait for ever.
  void skip() const {
    matmuls.skip_turn();
    exponentials.skip_turn();
  }

  tile::PingPong matmuls;
  tile::PingPong exponentials;
};

}  // namespace attnjit::attention
