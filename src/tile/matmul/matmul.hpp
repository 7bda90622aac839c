// These functions multiply tiles on whichever matrix unit the team has.
#pragma once

#include <variant>

#include "tile/copy/global_copy.hpp"
#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

using LeftOperand = std::variant<RegisterTile, SharedTile>;

/// Loads a left operand that many products with transposed tiles will use. It goes into `buffer`, where it arrives with
/// the next group of `Queue::copies`, or into registers if `buffer` has no stages.
LeftOperand hold(const Team& team, const SharedTile& buffer, const GlobalMatrix& from, const Value& first_row);

// On warpgroups, `matmul` and `matmul_add` only start the product, so leave all three tiles alone until
// `wait_for_matmuls`. ptxas sinks arithmetic towards its first use, even past the start of a later wgmma. If that
// overflows the registers, it serialises all the wgmmas, and the cure is to use the arithmetic's result earlier.

/// Returns a view of an operand's first columns.
LeftOperand first_columns(const LeftOperand& operand, int count);

/// Whether a warp can compute exponentials between its matrix instructions, and the compiler can be told to.
inline bool overlaps_softmax(const ir::TargetInfo& target) {
  return target.has(ir::Feature::scheduling) && target.has(ir::Feature::mfma);
}

/// Computes result = left · right.
void matmul(const RegisterTile& result, const LeftOperand& left, const SharedTile& right);

/// Does the same. If the target `overlaps_softmax`, this many `exponentials` from the code just before are moved in
/// between the product's instructions.
void matmul_during(int exponentials, const RegisterTile& result, const LeftOperand& left, const SharedTile& right);

/// Computes result += left · right.
void matmul_add(const RegisterTile& result, const LeftOperand& left, const SharedTile& right);

/// Waits for all but the team's latest `running` products.
void wait_for_matmuls(const Team& team, int running = 0);

}  // namespace attnjit::tile
