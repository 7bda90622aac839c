#include "tile/layout/layout.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "support/error.hpp"

namespace attnjit::tile {
namespace {

Layout in_whole_rows(const Team& team, Offset extent) {
  ensure(extent.row == team.threads(), "{} warps can't hold {} rows of tensor memory", team.warps, extent.row);
  Layout layout{.extent = extent, .lanes = team.instruction(DType::f16).c.lanes, .warps = {}, .elements = {}};
  layout.warps = {{team.warps, layout.lanes.back().step}};
  layout.lanes.pop_back();
  for (int column = 0; column < extent.column; ++column) layout.elements.push_back({0, column});
  return layout;
}

}  // namespace

Point position_of(const Value& index, const std::vector<Digit>& digits) {
  Point position;
  Value rest = index;
  for (const Digit& digit : digits) {
    const Value value = &digit == &digits.back() ? rest : rest % digit.count;
    position = position + Point{value * digit.step.row, value * digit.step.column};
    rest = rest / digit.count;
  }
  return position;
}

std::vector<Offset> square_elements(const ir::TargetInfo& target) {
  const ir::MatrixInstruction& mma = square_instruction(target);
  std::vector<Offset> elements;
  for (int column = 0; column < square; column += mma.n) {
    for (const Offset element : mma.c.elements) elements.push_back(element + Offset{0, column});
  }
  return elements;
}

const ir::MatrixInstruction& Team::instruction(DType dtype) const {
  const int together = unit == MatrixUnit::warp ? 1 : ir::warps_per_warpgroup;
  return matrix_instruction(builder->target(), dtype, together, 2 * square);
}

int Layout::index_of(Offset offset) const {
  const auto found = std::ranges::find(elements, offset);
  ensure(found != elements.end(), "no register of the tile holds ({}, {})", offset.row, offset.column);
  return static_cast<int>(found - elements.begin());
}

std::vector<int> Layout::offsets(Axis axis, int granule) const {
  std::set<int> distinct;
  for (const Offset element : elements) distinct.insert(along(axis, element) / granule * granule);
  return {distinct.begin(), distinct.end()};
}

int Layout::run() const {
  const auto across = std::ranges::find_if(lanes, [](const Digit& digit) { return digit.step.column != 0; });
  return across->step.column;
}

int deep_operand_depth(const ir::TargetInfo& target, DType dtype) {
  const int depth = target.lanes / square * ir::chunk_bytes / size_of(dtype);
  return target.vendor == ir::Vendor::amd && depth > square ? depth : 0;
}

std::vector<Digit> deep_operand_lanes(const ir::TargetInfo& target, DType dtype) {
  return {{square, {1, 0}}, {target.lanes / square, {0, ir::chunk_bytes / size_of(dtype)}}};
}

Layout by_rows(Layout layout) {
  std::ranges::sort(layout.elements, {}, [](Offset at) { return std::tuple(at.row / square, at.column / square, at); });
  return layout;
}

Layout operand_layout(const Team& team, Offset extent, DType dtype) {
  Layout layout = accumulator_layout(team, extent);
  if (is_fp8(dtype)) {
    // In an operand of fp8, a lane holds at least four neighbouring columns, where NVIDIA's accumulator holds two
    // separate pairs.
    const int run = std::max(layout.run(), 4);
    layout = by_rows(layout);
    for (std::size_t n = 0; n < layout.elements.size(); ++n)
      layout.elements[n].column = layout.elements[n].column / square * square + static_cast<int>(n % run);
    for (Digit& digit : layout.lanes) digit.step.column = digit.step.column == 0 ? 0 : run;
  }
  const ir::TargetInfo& target = team.builder->target();
  const int depth = deep_operand_depth(target, dtype);
  if (depth == 0 || extent.column % depth != 0) return layout;
  // A lane's elements from the later squares move up beside those from the first.
  for (Offset& element : layout.elements) element.column -= element.column % depth / square * (square - layout.run());
  layout.lanes = deep_operand_lanes(target, dtype);
  return layout;
}

Layout accumulator_layout(const Team& team, Offset extent, int column_groups) {
  if (team.unit == MatrixUnit::tensor_memory) return in_whole_rows(team, extent);
  const ir::MatrixInstruction& mma = team.fragments();
  const int row_warps = team.warps / column_groups;
  const int columns = extent.column / column_groups;
  ensure(row_warps * column_groups == team.warps && extent.row % (mma.m * row_warps) == 0 &&
             extent.column % (mma.n * column_groups) == 0 &&
             (team.unit == MatrixUnit::warp || row_warps % ir::warps_per_warpgroup == 0),
         "{} warps in {} groups can't share a {}x{} tile", team.warps, column_groups, extent.row, extent.column);

  Layout layout{.extent = extent, .lanes = mma.c.lanes, .warps = {{row_warps, {mma.m, 0}}}, .elements = {}};
  if (column_groups > 1) layout.warps.push_back({column_groups, {0, columns}});
  for (int row = 0; row < extent.row; row += mma.m * row_warps) {
    for (int column = 0; column < columns; column += mma.n) {
      for (const Offset element : mma.c.elements) layout.elements.push_back(element + Offset{row, column});
    }
  }
  return layout;
}

int best_column_groups(MatrixUnit unit, int warps, Offset extent) {
  const int together = unit == MatrixUnit::warpgroup ? ir::warps_per_warpgroup : 1;
  const auto reads = [&](int groups) { return extent.row * groups * together / warps + extent.column / groups; };
  int best = 0;
  for (int groups = 1; groups <= warps; ++groups) {
    const bool divides = warps % (groups * together) == 0 && extent.row % (square * warps / groups) == 0 &&
                         extent.column % (square * groups) == 0;
    if (divides && (best == 0 || reads(groups) < reads(best))) best = groups;
  }
  return best;
}

}  // namespace attnjit::tile
