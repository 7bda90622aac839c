#include <cmath>
#include <random>

#include <fmt/core.h>

#include "attnjit/attnjit.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

const IndexedClasses tensors{{"doc", {DType::i32, 2}}, {"w", {DType::bf16, 1}}};

double value(const std::string& text) {
  const auto read = [](const std::string&, std::span<const int> indices) { return 10.0 * indices.back(); };
  return HostFunction(text, tensors)({.score = 0.5, .b = 1, .h = 2, .q = -7, .kv = 4}, read);
}

std::string fault(const std::string& text) {
  return message_of<UsageError>([&] { value(text); });
}

template <class A, class B>
concept HasRemainder = requires(A a, B b) { a % b; };

}  // namespace

TEST_CASE("Text means what it means in C", "[expr]") {
  CHECK(value("1 + 2 * 3 - 4 / 3") == 6);
  CHECK(value("10 - 3 - 2 << 1 + 1") == 20);
  CHECK(value("q / 2 * 10 + q % 2") == -31);
  CHECK(value("q / 2.0 + 1e1 + .5f") == 7);
  CHECK(value("1 | 6 ^ 3 & 2 == 2") == 7);
  CHECK(value("kv > q == h >= b && !0 || 0 && 0") == 1);
  CHECK(value("0 ? 1 : kv != 4 ? 2 : ~h") == -3);
  CHECK(value("-+-score * (kv < 5)") == 0.5);
  CHECK(value("kv / 0 + kv % 0") == 0);
  CHECK(value("select(true, min(w[h], doc[b,\n kv]), inf)") == 20);
  CHECK(std::abs(value("sqrt(kv) * exp(log(3)) + tanh(0) + sigmoid(0) + max(abs(q), score)") - 13.5) < 1e-12);
}

TEST_CASE("A float can become an integer, and a large constant has 64 bits", "[expr]") {
  CHECK(value("int(q / 2.0) * 10 + int(score + 2)") == -28);
  CHECK(value("w[int(score * 7)] + int(kv)") == 34);
  CHECK(value("int(1e30) + int(sqrt(q))") == 1 << 30);
  CHECK(value("(q & 1431655765) + 4294967296") == (-7 & 0x55555555) + 0x1p32);
  CHECK(value(terms::to_int(terms::score - 4)) == -3);
}

TEST_CASE("A term can be given a name", "[expr]") {
  CHECK(value("distance = kv - q; near = distance < 20; near ? distance * distance : 0") == 121);
  CHECK(value("w = w[h]; w + w[b]") == 30);
  CHECK_THAT(fault("x = 1; x = 2; x"), says("column 8: 'x' is defined twice"));
  CHECK_THAT(fault("x = x + 1; x"), says("column 5: unknown name 'x'"));
  CHECK_THAT(fault("x = 1"), says("expected ';'"));
  CHECK_THAT(fault("x = 1;"), says("expected a number"));
}

// Written out, each of these functions would have 2^40 operations.
TEST_CASE("A named term is worked on once, however often it is used", "[expr]") {
  const auto doubling = [](const std::string& first, const std::string& symbol) {
    std::string text = "t0 = " + first + ";";
    for (int n = 0; n < 40; ++n) text += fmt::format("t{0} = t{1} {2} t{1};", n + 1, n, symbol);
    return text;
  };
  CHECK(value(doubling("score", "+") + "t40") == 0x1p39);
  const Config config{.head_dim = 32,
                      .mask_function = doubling("doc[b, q] == doc[b, kv] && kv < q", "||") + "t40",
                      .score_function = doubling("w[kv]", "*") + "score * t40",
                      .schedule = {.block_m = 16, .block_n = 16}};
  CHECK(generate(config, Pass::backward, Target::parse("sm_80"), {.indexed = tensors}).text().size() < 4'000'000);
}

TEST_CASE("A fault in the text is shown at its column", "[expr]") {
  CHECK_THAT(fault("kv <= q &&"), says("column 11: expected a number") && says("\n  kv <= q &&\n            ^"));
  CHECK_THAT(fault("kv = q"), says("column 4: expected an operator"));
  CHECK_THAT(fault("(kv"), says("column 4: expected ')'"));
  CHECK_THAT(fault("1 + k"), says("column 5: unknown name 'k'"));
  CHECK_THAT(fault("cos(q)"), says("column 1: unknown function 'cos'; use one of abs"));
  CHECK_THAT(fault("min(q)"), says("takes 2"));
  CHECK_THAT(fault("score % 2"), says("column 7: this operator takes integers"));
  CHECK_THAT(fault("1 + w[score]"), says("column 5: an index is a float"));
  CHECK_THAT(fault("doc[q]"), says("doc has 2 axes"));
  CHECK_THAT(fault("9223372036854775808"), says("below 2^63"));
  CHECK_THAT(fault("010"), says("octal"));
  CHECK_THAT(fault("1e99"), says("float32"));
  CHECK_THAT(fault("q \xe2\x89\xa4 kv\x1b"), says("column 3") && says("q ??"
                                                                      "? kv?"));
  const auto as_mask = [](const char* text) {
    return message_of<UsageError>(
        [&] { generate({.head_dim = 32, .mask_function = text}, Pass::forward, Target::parse("sm_80")); });
  };
  CHECK_THAT(as_mask("kv < score"), says("the mask function, column 6: a mask can't read the score"));
  CHECK_THAT(as_mask("q * 0.5"), says("must be a condition"));
}

TEST_CASE("A chain of comparisons is refused, unless it has brackets or compares two conditions", "[expr]") {
  CHECK_THAT(fault("0 <= q - kv < 16"), says("column 13") && says("write a <= x && x < b"));
  for (const char* chain :
       {"q > kv > 0", "b == h == 1", "0 < kv != q", "q == kv < 9", "b && 1 < h < 3", "0 < kv < (h > 1)"})
    CHECK_THAT(fault(chain), says("can't be chained"));
  CHECK(value("(0 <= q) < 16") == 1);
  CHECK(value("(q < 0) == (kv < 0)") == 0);
  CHECK(value("q < 0 != kv < 0") == 1);
  CHECK(value("q < 0 == true") == 1);
  CHECK(value("q < 0 & h < 3") == 1);
}

TEST_CASE("Text that is too long, too large or too deep is refused", "[expr]") {
  std::string sum = "q";
  for (int n = 0; n < 512; ++n) sum += "+q";
  CHECK(value(sum) == -7 * 513);
  CHECK_THAT(fault(sum + "+q"), says("at most 512 operations"));
  CHECK_THAT(fault(std::string(4000, '(')), says("at most 64 deep"));
  CHECK_THAT(fault(std::string(4000, '-')), says("at most 64 deep"));
  CHECK_THAT(fault(std::string(17000, ' ')), says("at most 16384"));
}

TEST_CASE("Random text is refused or compiles, and none of it reaches the code", "[expr]") {
  const std::vector<std::string> operands{"q",  "kv",  "h",     "score", "3",    "0",  "0.5", "w[kv]", "doc[b, q]",
                                          "(q", "kv)", "min(q", "-",     "exp(", "1e", "\"",  "w["};
  const std::vector<std::string> operators{"+",  "-", "*", "/", "%", "<", "==", "&&", "||",  "&",
                                           ">>", "?", ":", ",", ")", "]", "\n", ";",  "\xff"};
  std::mt19937 generator(1);
  int compiled = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string text = operands[generator() % operands.size()];
    for (auto more = generator() % 5; more > 0; --more)
      text += operators[generator() % operators.size()] + operands[generator() % operands.size()];
    CAPTURE(text);
    try {
      value(text);
      if (trial % 20 != 0) continue;
      Config config{.head_dim = 32, .schedule = {.block_m = 16, .block_n = 16}};
      (trial % 40 == 0 ? config.score_function : config.mask_function) = text;
      ProblemClass problem;
      for (const std::string& name : indexed_tensors(config)) problem.indexed[name] = tensors.at(name);
      const bool leaks =
          generate(config, Pass::backward, Target::parse("sm_80"), problem).text().find("doc") != std::string::npos;
      REQUIRE_FALSE(leaks);
      ++compiled;
    } catch (const UsageError& error) {
      if (std::string_view(error.what()).find("column") == std::string_view::npos) FAIL(error.what());
    }
  }
  CHECK(compiled > 100);
}

TEST_CASE("Terms in C++ give text with the same meaning and type", "[expr]") {
  using namespace terms;
  const Table<int> doc("doc");
  static_assert(std::same_as<decltype(q / 2), Term<int>> && std::same_as<decltype(q / 2.0), Term<float>>);
  static_assert(std::same_as<decltype(select(q < kv, q < 0, true)), Term<bool>>);
  static_assert(HasRemainder<Term<int>, int> && !HasRemainder<Term<float>, int>);
  CHECK(value(q / 2) == -3);
  CHECK(value(q / 2.0) == -3.5);
  CHECK(value(1 - (q - -3) * -score) == -1);
  CHECK(value(select(kv <= q || !(doc(b, kv) == 40), -INFINITY, min(abs(q), 1e20F))) == 7);
  CHECK(indexed_tensors({.score_function = doc(0, q) + doc(1, kv)}) == std::vector<std::string>{"doc"});
}

}  // namespace attnjit::test
