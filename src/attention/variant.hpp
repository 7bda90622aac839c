// Everything that shapes a kernel's code: what it computes, and how it is tiled.
#pragma once

#include <compare>
#include <map>
#include <string>

#include "attnjit/config.hpp"

namespace attnjit::attention {

struct Variant {
  DType dtype = DType::bf16;
  int head_dim = 0;
  Mask mask{};
  /// Whether the scale is positive and of ordinary size. The softmax then applies it for free.
  bool ordinary_scale = true;
  Strides strides = Strides::aligned;
  /// Only set for backward. Forward always is.
  bool deterministic = false;

  auto operator<=>(const Variant&) const = default;
};

/// A schedule with nothing left open.
struct Tiling {
  ScheduleKind kind = ScheduleKind::cooperative;
  int block_m = 0;
  int block_n = 0;
  int warps = 0;
  int stages = 0;
  std::map<std::string, bool> switches{};

  bool uses(const char* option) const { return switches.contains(option) && switches.at(option); }
};

namespace switches {

/// Hold Q in registers, instead of reading shared memory at each step. Backward can do the same with V.
constexpr const char* values_in_registers = "values-in-registers";
constexpr const char* query_in_registers = "query-in-registers";
/// Forward: start the next tile's first Q·Kᵀ together with this tile's last P·V. Backward: load its K and V early.
constexpr const char* overlap_tiles = "overlap-tiles";
/// Warpgroups take turns at the matrix units.
constexpr const char* ping_pong = "ping-pong";

/// Compute dQ in a kernel of its own, instead of adding it up with atomics in the kernel for dK and dV.
constexpr const char* split = "split";
/// Half of the warps keep dV and the other half dK, for the same keys.
constexpr const char* paired_warps = "paired-warps";
/// Add up dQ in bf16 instead of float32: half the traffic, and a rounding at each add.
constexpr const char* bf16_atomics = "bf16-atomics";
/// Off, these keep the tile layer from using a feature of the target.
constexpr const char* transposing_reads = "transposing-reads";
constexpr const char* interleave = "interleave";
}  // namespace switches

/// What a tiling needs, known before any code is built.
struct Budget {
  int shared_bytes = 0;
  /// For each thread: an estimate of what it needs, and what it can have.
  int registers = 0;
  int register_limit = 0;
};

}  // namespace attnjit::attention
