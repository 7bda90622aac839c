// Matrix products of tiles, on whichever matrix unit the team has.
#pragma once

#include <variant>

#include "tile/register_tile.hpp"
#include "tile/shared_tile.hpp"

namespace attnjit::tile {

using LeftOperand = std::variant<RegisterTile, SharedTile>;

// On warpgroups these only start the product: leave all three tiles alone until `wait_for_matmuls`.

/// result = left · right
void matmul(const RegisterTile& result, const LeftOperand& left, const SharedTile& right);

/// result += left · right
void matmul_add(const RegisterTile& result, const LeftOperand& left, const SharedTile& right);

/// Waits for all but the team's latest `running` products.
void wait_for_matmuls(const Team& team, int running = 0);

}  // namespace attnjit::tile
