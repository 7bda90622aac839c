// Random expressions, against brute force. The IR folds constants, so all of this runs on the host.
#include <cmath>
#include <random>

#include "expr/derivative.hpp"
#include "expr/solve.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using namespace expr;

const Expression q = Expression::variable("q", Type::integer);
const Expression kv = Expression::variable("kv", Type::integer);
const Expression score = Expression::variable("score", Type::real);

int number(const Value& value) { return static_cast<int>(value.operand().bits); }

Evaluator at(Variables variables) {
  return {std::move(variables),
          [](const Node&, const std::vector<Value>& indices) { return Value(number(indices[0]) * 7 % 11); }};
}

class Generator {
 public:
  explicit Generator(int seed) : generator_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(generator_() % (high - low + 1)); }

  Expression integer(int depth) {
    if (depth == 0 || between(0, 2) == 0) return pick({q, kv, Expression(between(-9, 20))});
    switch (between(0, 9)) {
      case 0: return Expression::make(pick({Op::negate, Op::abs}), {integer(depth - 1)});
      case 1: return make(Op::select, {condition(depth - 1), integer(depth - 1), integer(depth - 1)});
      case 2:
        return make(pick({Op::floor_divide, Op::shift_left, Op::shift_right}), {integer(depth - 1), between(1, 4)});
      case 3: return make(pick({Op::divide, Op::remainder}), {integer(depth - 1), between(-3, 8)});
      case 4:
        return between(0, 1) == 0 ? condition(depth - 1)
                                  : Expression::load("table", Type::integer, {integer(depth - 1)});
      case 5:
        return make(pick({Op::multiply, Op::min, Op::max, Op::divide, Op::remainder, Op::bit_and, Op::bit_xor}),
                    {integer(depth - 1), integer(0)});
      default: return make(pick({Op::add, Op::subtract}), {integer(depth - 1), integer(depth - 1)});
    }
  }

  Expression condition(int depth) {
    if (depth == 0 || between(0, 1) == 0)
      return make(pick({Op::less, Op::less_equal, Op::less_equal, Op::equal}), {integer(depth), integer(depth)});
    if (between(0, 5) == 0) return !condition(depth - 1);
    if (between(0, 9) == 0) return make(Op::select, {condition(0), condition(depth - 1), condition(depth - 1)});
    return make(pick({Op::logical_and, Op::logical_or}), {condition(depth - 1), condition(depth - 1)});
  }

  // Within the domains of its functions.
  Expression real(int depth) {
    if (depth == 0)
      return pick({score, score, q, Expression(0.25F * static_cast<float>(between(-6, 6)))}).as(Type::real);
    const Expression a = real(depth - 1);
    switch (between(0, 5)) {
      case 0: return make(pick({Op::negate, Op::abs, Op::tanh, Op::sigmoid}), {a});
      case 1: return make(pick({Op::log, Op::sqrt}), {a * a + 1});
      case 2: return real(depth - 1) / make(Op::exp, {tanh(a)});
      case 3: return make(Op::select, {score < 0.1F, a, real(depth - 1)});
      default: return make(pick({Op::add, Op::subtract, Op::multiply, Op::min, Op::max}), {a, real(depth - 1)});
    }
  }

 private:
  static Expression make(Op op, std::initializer_list<Expression> operands) { return Expression::make(op, operands); }

  template <class Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return choices.begin()[generator_() % choices.size()];
  }

  std::mt19937 generator_;
};

}  // namespace

TEST_CASE("Integers divide and shift as in C, and by zero give zero", "[expr]") {
  for (const int a : {-9, -8, -1, 0, 7, 8}) {
    for (const int b : {-4, -1, 0, 3, 4}) {
      CAPTURE(a, b);
      CHECK(number(operate(Op::divide, {a, b})) == (b == 0 ? 0 : a / b));
      CHECK(number(operate(Op::remainder, {a, b})) == (b == 0 ? 0 : a % b));
      CHECK(number(operate(Op::shift_right, {a, b})) == a >> (b & 31));
      if (b > 0) CHECK(number(operate(Op::floor_divide, {a, b})) == std::floor(a / static_cast<double>(b)));
    }
  }
}

TEST_CASE("Range analysis and solving never contradict a block's elements", "[expr]") {
  int decided = 0;
  int exact = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    Generator random(seed);
    const Expression mask = random.condition(seed % 4);
    const int first_q = random.between(-12, 20);
    const int first_kv = random.between(-12, 20);
    const Range rows{first_q, first_q + 3};
    RangeAnalysis block(at({}), {{"q", rows}, {"kv", {first_kv, first_kv + 4}}});
    RangeAnalysis strip(at({}), {{"q", rows}, {"kv", {}}});
    const Solution keys = solve(mask, "kv", strip);
    decided += number(block.surely(mask) | !block.possibly(mask));
    bool sound = true;
    for (int n = 0; n < 20; ++n) {
      const Variables element{{"q", first_q + n / 5}, {"kv", first_kv + n % 5}};
      const bool visible = number(at(element)(mask)) != 0;
      RangeAnalysis line(at(element), {{"kv", {}}});
      const Solution own = solve(mask, "kv", line);
      exact += n == 0 && own.rest.is(1) ? 1 : 0;
      sound &= visible ? number(block.possibly(mask) & keys.contains(element.at("kv"))) != 0
                       : number(block.surely(mask)) == 0;
      sound &= visible == (number(own.contains(element.at("kv")) & line.point(own.rest)) != 0);
    }
    CAPTURE(seed);
    REQUIRE(sound);
  }
  CHECK(decided > 1500);
  CHECK(exact > 1000);
}

TEST_CASE("Windows, chunks and prefixes are solved to their very ends", "[expr]") {
  const auto ends = [](const Expression& mask) {
    RangeAnalysis strip(at({}), {{"q", {100, 131}}, {"kv", {}}});
    const Range range = solve(mask, "kv", strip).range;
    return std::pair(number(range.low.value_or(-1)), number(range.high.value_or(-1)));
  };
  CHECK(ends(kv <= q && q - kv < 10) == std::pair(91, 131));
  CHECK(ends(abs(q - kv) <= 5) == std::pair(95, 136));
  CHECK(ends(floor_divide(kv, 48) == floor_divide(q, 48)) == std::pair(96, 143));
  CHECK(ends(kv <= q || kv < 200) == std::pair(-1, 199));
}

TEST_CASE("Derivatives match difference quotients", "[expr]") {
  int compared = 0;
  for (int seed = 0; seed < 2000; ++seed) {
    Generator random(seed);
    const Expression function = random.real(1 + seed % 4);
    const float x = 0.37F * static_cast<float>(random.between(-5, 5)) + 0.013F;
    const auto value = [](const Expression& of, float where) {
      return ir::to_float(at({{"score", where}, {"q", 2}})(of).operand().bits);
    };
    constexpr float step = 0x1p-9F;
    const float below = (value(function, x) - value(function, x - step)) / step;
    const float above = (value(function, x + step) - value(function, x)) / step;
    // At a kink there is nothing to compare with.
    if (std::abs(above - below) > 0.02 * (1 + std::abs(above))) continue;
    const Factors slope = factorise(derivative(function, score));
    CAPTURE(seed);
    REQUIRE(std::abs(value(slope.uniform * slope.varying, x) - (above + below) / 2) < 0.02 * (1 + std::abs(above)));
    ++compared;
  }
  CHECK(compared > 1900);
}

}  // namespace attnjit::test
