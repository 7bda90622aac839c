#include <set>

#include "harness/catch.hpp"
#include "harness/rig.hpp"
#include "support/number_formats.hpp"
#include "tile/copy/global_copy.hpp"
#include "tile/copy/shared_copy.hpp"
#include "tile/matmul/matmul.hpp"

namespace attnjit::test {
namespace {

using namespace tile;

GlobalMatrix dense(const Value& address, Offset extent) {
  const auto row_address = [=](const Value& row, int further) {
    return address + (row + further) * (2 * extent.column);
  };
  return {row_address, extent.row, DType::f16, 2, std::int64_t{2} * extent.column};
}

float element(const Words& words, int index) { return from_f16(words[index / 2] >> index % 2 * 16); }

SharedTile load_input(const Rig& rig, SharedLayout& layout, const Team& team, Offset extent, bool transposed) {
  const Offset stored = transposed ? extent.transposed() : extent;
  const SharedTile tile(rig.builder, {layout, "input", stored, DType::f16});
  start_load(team, tile, dense(rig.in, stored), 0);
  rig.builder.commit(ir::Queue::copies);
  rig.builder.wait(ir::Queue::copies, 0);
  if (team.unit == MatrixUnit::warpgroup) rig.builder.proxy_fence();
  rig.builder.sync_block();
  return transposed ? tile.transposed() : tile;
}

}  // namespace

TEST_CASE("An accumulator's layout holds each element once", "[tile]") {
  const int groups = GENERATE(1, 2);
  ir::ProgramBuilder program(ir::describe(Target::parse(GENERATE("sm_80", "gfx942"))), "a test");
  const Team team{&program.add_kernel("test", 6), 0, 6};
  const int lanes = program.target().lanes;
  const Layout layout = accumulator_layout(team, {96, 160}, groups);
  std::set<std::pair<ir::Word, ir::Word>> seen;
  for (int thread = 0; thread < team.threads(); ++thread) {
    for (const Offset offset : layout.elements) {
      const Point at = position_of(thread / lanes, layout.warps) + position_of(thread % lanes, layout.lanes) + offset;
      seen.emplace(at.row.operand().bits, at.column.operand().bits);
    }
  }
  CHECK(layout.elements.size() * team.threads() == 15360);
  CHECK(seen.size() == 15360);
  CHECK(*seen.rbegin() == std::pair<ir::Word, ir::Word>{95, 159});
}

TEST_CASE("Matmuls are right on every unit, with either operand transposed, and with warps split by columns",
          "[tile]") {
  const std::string target = GENERATE("sm_80", "sm_90a", "gfx942", "gfx950");
  const MatrixUnit unit = target == "sm_90a" ? MatrixUnit::warpgroup : MatrixUnit::warp;
  const bool left_transposed = GENERATE(false, true);
  const bool right_transposed = GENERATE(false, true);
  const int groups = GENERATE(1, 2);
  const int k = GENERATE(48, 96);
  constexpr int m = 128;
  constexpr int n = 64;
  const Words input = small_numbers(m * k / 2, DType::f16);
  const TestKernel kernel{8, input, m * n / 2, [&](const Rig& rig) {
                            const Team team{&rig.builder, rig.builder.warp(), 8, unit};
                            const RegisterTile result = accumulator(team, {m, n}, groups);
                            SharedLayout layout;
                            const SharedTile left = load_input(rig, layout, team, {m, k}, left_transposed);
                            matmul(result, left, load_input(rig, layout, team, {k, n}, right_transposed));
                            wait_for_matmuls(team);
                            store(dense(rig.out, {m, n}), 0, convert(result, DType::f16));
                          }};
  const Words got = kernel.simulate(target);
  int wrong = 0;
  for (int at = 0; at < m * n; at += 7) {
    float sum = 0;
    for (int depth = 0; depth < k; ++depth) {
      sum += element(input, left_transposed ? depth * m + at / n : at / n * k + depth) *
             element(input, right_transposed ? at % n * k + depth : depth * n + at % n);
    }
    wrong += element(got, at) == sum ? 0 : 1;
  }
  CAPTURE(target, left_transposed, right_transposed, groups, k);
  CHECK(wrong == 0);
}

TEST_CASE("Rows and columns reduce over the right registers and lanes", "[tile]") {
  const Axis axis = GENERATE(Axis::row, Axis::column);
  const TestKernel kernel{1, {}, 32, [&](const Rig& rig) {
                            const RegisterTile tile = accumulator({&rig.builder, 0, 1}, {32, 24});
                            std::vector<Value> triangle;
                            for (const Point& at : tile.positions())
                              triangle.push_back(select(at.column <= at.row, 1.0F, 0.0F));
                            tile.assign(triangle);
                            const Combine add = [](const Value& a, const Value& b) { return a + b; };
                            for (const Line& line : tile.lines(axis)) {
                              const Value sum = tile.across_lanes(axis, line.reduce(add), add);
                              rig.builder.store_global(rig.out + line.index * 4, {sum}, 4, tile.leads_line(axis));
                            }
                          }};
  const Words got = kernel.simulate();
  for (int line = 0; line < along(axis, Offset{32, 24}); ++line) {
    CHECK(ir::to_float(got[line]) == static_cast<float>(axis == Axis::row ? std::min(line + 1, 24) : 32 - line));
  }
}

TEST_CASE("The eight rows of every ldmatrix lie in different banks", "[tile]") {
  const int columns = GENERATE(32, 48, 64, 96, 128);
  const TestKernel kernel{1, {}, 32, [&](const Rig& rig) {
                            SharedLayout layout;
                            const SharedTile tile(rig.builder, {layout, "tile", {32, columns}, DType::f16});
                            rig.store(0, tile.address({rig.builder.lane(), columns - 8}).address);
                          }};
  const Words addresses = kernel.simulate();
  for (int first = 0; first < 32; first += 8) {
    std::set<std::uint32_t> banks;
    for (int lane = first; lane < first + 8; ++lane) banks.insert(addresses[lane] % 128);
    CHECK(banks.size() == 8);
  }
}

}  // namespace attnjit::test
