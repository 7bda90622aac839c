#include <algorithm>
#include <random>

#include "attnjit/error.hpp"
#include "harness/catch.hpp"
#include "harness/rig.hpp"
#include "ir/printer.hpp"

namespace attnjit::test {
namespace {

using ir::Op;
using ir::Type;
using ir::Value;
using ir::Variable;
using Body = std::function<void(const Rig&)>;

std::ptrdiff_t count(Op op, const Body& body) {
  return std::ranges::count(TestKernel{.body = body}.build().kernels[0].body, op, &ir::Instruction::op);
}

std::string complaint(const Body& body, std::string_view target = "sm_90a") {
  return message_of<InternalError>([&] { TestKernel{.body = body}.build(target); });
}

// A twin pairs a value of the IR with the number that each lane should get from it.
struct Twin {
  Value value;
  Words lanes;
};

Twin combine(unsigned choice, const Twin& a, const Twin& b) {
  Twin result{{}, Words(32)};
  const auto apply = [&](auto function) {
    result.value = function(a.value, b.value);
    std::ranges::transform(a.lanes, b.lanes, result.lanes.begin(), function);
  };
  switch (choice % 9) {
    case 0:
    case 1: apply([](auto x, auto y) { return x + y; }); break;
    case 2: apply([](auto x, auto y) { return x - y; }); break;
    case 3: apply([](auto x, auto y) { return x * y; }); break;
    case 4: apply([](auto x, auto y) { return x & y; }); break;
    case 5: apply([](auto x, auto y) { return x ^ (y | 4); }); break;
    case 6: apply([](auto x, auto y) { return x >> (y & 7); }); break;
    case 7: apply([](auto x, auto y) { return x / ((y & 31) + 1); }); break;
    default: apply([](auto x, auto y) { return x % ((y & 31) + 1); });
  }
  return result;
}

}  // namespace

TEST_CASE("Simplified integer expressions keep their values", "[ir]") {
  constexpr int expressions = 40;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 generator(seed);
    Words wanted;
    const TestKernel kernel{1, {}, std::size_t{32} * expressions, [&](const Rig& rig) {
                              std::vector<Twin> known{{rig.builder.lane(), {}}};
                              for (unsigned lane = 0; lane < 32; ++lane) known[0].lanes.push_back(lane);
                              for (int n = 0; n < expressions; ++n) {
                                const int number = std::array{0, 1, -1, 3, 7, 8, 15, 16, 64, -5}.at(generator() % 10);
                                const Twin constant{number, Words(32, number)};
                                const auto pick = [&] {
                                  return generator() % 3 == 0 ? constant : known[generator() % known.size()];
                                };
                                known.push_back(combine(generator(), pick(), pick()));
                                rig.store(n, known.back().value);
                                wanted.insert(wanted.end(), known.back().lanes.begin(), known.back().lanes.end());
                              }
                            }};
    const bool same = kernel.simulate() == wanted;
    INFO("seed " << seed);
    REQUIRE(same);
  }
}

TEST_CASE("Comparisons that differ by a constant share one subtraction", "[ir]") {
  const Body body = [](const Rig& rig) {
    const Value limit = rig.load(0);
    for (int n = 0; n < 3; ++n) rig.store(n, select(rig.builder.lane() + 4 * n <= limit + 1, 1, 0));
  };
  CHECK(count(Op::subtract, body) == 1);
  const Words got = TestKernel{1, Words(32, 9), 96, body}.simulate();
  for (int n = 0; n < 3; ++n) CHECK(std::count(got.begin() + 32L * n, got.begin() + 32L * (n + 1), 1) == 11 - 4 * n);
}

TEST_CASE("Repeated work is done once, and unused work not at all", "[ir]") {
  CHECK(count(Op::multiply, [](const Rig& rig) {
          const Value x = rig.load(0);
          rig.store_all({x * x, x * x});
          const Variable unused(rig.builder, x * 3);
        }) == 1);
}

TEST_CASE("A value made in a branch is made again after it", "[ir]") {
  const TestKernel kernel{1, Words(32, 5), 64, [](const Rig& rig) {
                            const Value x = rig.load(0);
                            rig.builder.when(x == 0, [&] { rig.store(0, x * x); });
                            rig.store(1, x * x);
                          }};
  CHECK(kernel.simulate()[32] == 25);
}

TEST_CASE("A snapshot keeps its value when its variable changes", "[ir]") {
  const TestKernel kernel{1, {}, 96, [](const Rig& rig) {
                            const Variable a(rig.builder, Value(1));
                            const Variable b(rig.builder, Value(1));
                            const Variable sum(rig.builder, Value(0));
                            const Value first = a;
                            rig.builder.repeat(10, [&](const Value&) {
                              sum.set(sum + first);
                              const Value next = a + b;
                              a.set(b);
                              b.set(next);
                            });
                            rig.store_all({a, b, sum});
                          }};
  const Words got = kernel.simulate();
  CHECK(std::array{got[0], got[32], got[64]} == std::array{89U, 144U, 10U});
}

TEST_CASE("Only the chosen lanes write in a divergent region", "[ir]") {
  const TestKernel kernel{1, {}, 32, [](const Rig& rig) {
                            const Variable x(rig.builder, Value(1));
                            const Value outside = rig.builder.lane() * 10;
                            rig.builder.in_lanes(rig.builder.lane() == 2, [&] { x.set(outside); });
                            rig.store(0, x);
                          }};
  const Words got = kernel.simulate();
  CHECK(got[2] == 20);
  CHECK(std::ranges::count(got, 1) == 31);
}

TEST_CASE("The verifier names what is wrong", "[ir]") {
  CHECK_THAT(complaint([](const Rig& rig) { rig.load(0) + rig.load(1, Type::f32); }), says("types of operands"));
  CHECK_THAT(complaint([](const Rig& rig) { rig.builder.wgmma_fence(); }, "sm_80"), says("sm_80 lacks `wgmma_fence`"));
  CHECK_THAT(complaint([](const Rig& rig) { rig.builder.load_global(rig.in, Type::i32, 12); }),
             says("invalid attributes"));
  CHECK_THAT(complaint([](const Rig& rig) { rig.builder.break_if(true); }), says("has no loop"));
  CHECK_THAT(complaint([](const Rig& rig) { rig.builder.shared_buffer("huge", 100 * 1024, 16); }, "sm_86"),
             says("too much for sm_86"));
  CHECK_THAT(complaint([](const Rig& rig) { rig.store(0, narrow(rig.program.input("in"))); }), says("used in another"));
  CHECK_THAT(complaint([](const Rig& rig) {
               rig.builder.in_lanes(rig.builder.lane() == 0, [&] { rig.builder.sync_block(); });
             }),
             says("divergent region"));
  CHECK_THAT(complaint([](const Rig& rig) {
               Value escaped;
               rig.builder.when(rig.builder.warp() == 0, [&] { escaped = rig.load(0); });
               rig.store(0, escaped);
             }),
             says("outside the region"));
}

TEST_CASE("The printer shows the recipe, the arguments and the regions", "[ir]") {
  const std::string text = ir::print(TestKernel{.body = [](const Rig& rig) {
                                       rig.builder.when(rig.builder.warp() == 0, [&] { rig.builder.sync_warp(); });
                                       rig.store(2, 7);
                                     }}.build());
  CHECK_THAT(
      text, says("argument output = %l0") && says("uniform=true\n    sync_warp\n  end_if") && says("displacement=256"));
}

}  // namespace attnjit::test
