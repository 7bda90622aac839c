// Matrix products of tiles, on whichever matrix unit the team has.
#pragma once

#include <variant>

#include "tile/copy/global_copy.hpp"
#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

using LeftOperand = std::variant<RegisterTile, SharedTile>;

/// Loads a left operand for many products with transposed tiles: into `buffer`, where it arrives with the next group
/// of `Queue::copies`, or into registers if that has no stages.
LeftOperand hold(const Team& team, const SharedTile& buffer, const GlobalMatrix& from, const Value& first_row);

// On warpgroups these only start the product: leave all three tiles alone until `wait_for_matmuls`.

/// result = left · right
void matmul(const RegisterTile& result, const LeftOperand& left, const SharedTile& right);

/// result += left · right
void matmul_add(const RegisterTile& result, const LeftOperand& left, const SharedTile& right);

/// Waits for all but the team's latest `running` products.
void wait_for_matmuls(const Team& team, int running = 0);

}  // namespace attnjit::tile
