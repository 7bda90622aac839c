#include "expr/parse.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cmath>
#include <limits>

#include "attnjit/expression.hpp"
#include "expr/evaluate.hpp"
#include "expr/tokens.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace attnjit::expr {
namespace {

constexpr int max_rank = 4;

struct Infix {
  std::string_view symbol;
  int precedence;
  Op op;
  bool swapped = false;

  bool compares() const { return op == Op::equal || op == Op::less || op == Op::less_equal; }
};

bool is_bitwise(Op op) { return op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor; }

constexpr auto infixes = std::to_array<Infix>({
    {"||", 1, Op::logical_or},
    {"&&", 2, Op::logical_and},
    {"|", 3, Op::bit_or},
    {"^", 4, Op::bit_xor},
    {"&", 5, Op::bit_and},
    {"==", 6, Op::equal},
    {"!=", 6, Op::equal},
    {"<", 7, Op::less},
    {"<=", 7, Op::less_equal},
    {">", 7, Op::less, true},
    {">=", 7, Op::less_equal, true},
    {"<<", 8, Op::shift_left},
    {">>", 8, Op::shift_right},
    {"+", 9, Op::add},
    {"-", 9, Op::subtract},
    {"*", 10, Op::multiply},
    {"/", 10, Op::divide},
    {"%", 10, Op::remainder},
});

struct Function {
  std::string_view name;
  std::size_t operands;
  Op op;
};

constexpr auto functions = std::to_array<Function>({
    {"abs", 1, Op::abs},
    {"min", 2, Op::min},
    {"max", 2, Op::max},
    {"exp", 1, Op::exp},
    {"log", 1, Op::log},
    {"tanh", 1, Op::tanh},
    {"sigmoid", 1, Op::sigmoid},
    {"sqrt", 1, Op::sqrt},
    {"select", 3, Op::select},
    {"int", 1, Op::truncate},
});

constexpr auto variables = std::to_array<std::string_view>({"b", "h", "q", "kv"});
constexpr auto other_built_in_names = std::to_array<std::string_view>({"score", "true", "false", "inf"});

class Parser {
 public:
  Parser(std::string_view text, const Vocabulary& vocabulary)
      : text_(text), vocabulary_(vocabulary), next_(token_at(text, 0)) {}

  Expression whole() {
    while (starts_definition()) define();
    const Token first = next_;
    const Expression result = conditional();
    if (next_.kind != Token::end) fail(next_, "expected an operator");
    if (!vocabulary_.score && result->type == Type::real)
      fail(first, "this is a float, and a mask must be a condition");
    return result.as(vocabulary_.score ? Type::real : Type::boolean);
  }

 private:
  [[noreturn]] void fail(const Token& at, std::string_view problem) const {
    constexpr std::size_t reach = 60;
    const std::size_t start = at.column - std::min(at.column, reach);
    refuse("{}, column {}: {}\n  {}\n  {:>{}}", vocabulary_.what, at.column + 1, problem,
           printable(text_.substr(start, 2 * reach)), '^', at.column - start + 1);
  }

  Token after_next() const { return token_at(text_, next_.column + next_.text.size()); }
  Token take() { return std::exchange(next_, after_next()); }

  bool take(std::string_view symbol) {
    if (next_.text != symbol) return false;
    take();
    return true;
  }

  void expect(std::string_view symbol) {
    if (!take(symbol)) fail(next_, fmt::format("expected '{}'", symbol));
  }

  // Makes a node. The factories' errors say what is wrong with the operands, and this adds where in the text it is.
  template <class Make>
  Expression checked(const Token& at, Make make) {
    if (++operations_ > max_operations)
      fail(at, fmt::format("a function can have at most {} operations", max_operations));
    try {
      return make();
    } catch (const UsageError& error) {
      fail(at, error.what());
    }
  }

  Expression make(const Token& at, Op op, const std::vector<Expression>& operands) {
    return checked(at, [&] { return Expression::make(op, operands); });
  }

  Expression nested(Expression (Parser::*part)()) {
    if (++nesting_ > max_nesting) fail(next_, fmt::format("a function can be nested at most {} deep", max_nesting));
    const Expression result = (this->*part)();
    --nesting_;
    return result;
  }

  bool starts_definition() const {
    return next_.kind == Token::name && after_next().text == "=" && std::ranges::count(variables, next_.text) == 0 &&
           std::ranges::count(other_built_in_names, next_.text) == 0;
  }

  void define() {
    const Token name = take();
    expect("=");
    if (!definitions_.emplace(name.text, conditional()).second)
      fail(name, fmt::format("'{}' is defined twice", name.text));
    expect(";");
  }

  Expression conditional() {
    Expression condition = binary(1).value;
    const Token mark = next_;
    if (!take("?")) return condition;
    const Expression chosen = nested(&Parser::conditional);
    expect(":");
    return make(mark, Op::select, {condition, chosen, nested(&Parser::conditional)});
  }

  struct Operand {
    Expression value;
    /// True if the operand is a comparison with no brackets round it.
    bool compares = false;
    /// True if the operand is made of conditions joined by &, | or ^. It is then 0 or 1, though its type is an integer.
    bool joins_conditions = false;

    bool is_condition() const { return joins_conditions || value->type == Type::boolean; }
  };

  // C reads a < b < c as (a < b) < c, and Python as a < b and b < c. Only the equality of two conditions, such as
  // a < b == c < d, has a use in C, so every other chain is taken for a mistake.
  void check_chain(const Token& symbol, const Infix& infix, const Operand& left, const Operand& right) const {
    if (!infix.compares() || (!left.compares && !right.compares)) return;
    if (infix.op == Op::equal && left.value->type == Type::boolean && right.value->type == Type::boolean) return;
    fail(symbol,
         "comparisons can't be chained; for a <= x < b write a <= x && x < b, or put brackets round a comparison to "
         "use its result as a number");
  }

  // C reads kv & 1 == 0 as kv & (1 == 0), and Python as (kv & 1) == 0. C's reading has uses, so this only warns.
  void check_bitwise(const Token& symbol, const Operand& left, const Operand& right) const {
    const bool is_doubtful = (left.compares && !right.is_condition()) || (right.compares && !left.is_condition());
    if (static std::atomic_flag warned; is_doubtful && !warned.test_and_set()) {
      warn(fmt::format(
          "{}, column {}: as in C, the comparison is made before the '{}'; add brackets to say which you mean",
          vocabulary_.what, symbol.column + 1, symbol.text));
    }
  }

  Operand binary(int lowest) {
    Operand left{unary()};
    while (true) {
      const auto* infix = std::ranges::find(infixes, next_.text, &Infix::symbol);
      if (infix == infixes.end() || infix->precedence < lowest) return left;
      const Token symbol = take();
      const Operand right = binary(infix->precedence + 1);
      check_chain(symbol, *infix, left, right);
      if (is_bitwise(infix->op)) check_bitwise(symbol, left, right);
      const Expression result =
          make(symbol, infix->op, {(infix->swapped ? right : left).value, (infix->swapped ? left : right).value});
      left = {symbol.text == "!=" ? !result : result, infix->compares(),
              is_bitwise(infix->op) && left.is_condition() && right.is_condition()};
    }
  }

  Expression unary() {
    const Token token = take();
    if (token.kind == Token::number) return number(token);
    if (token.kind == Token::name) return named(token);
    if (token.text == "+") return nested(&Parser::unary);
    if (token.text == "-") return make(token, Op::negate, {nested(&Parser::unary)});
    if (token.text == "!") return make(token, Op::logical_not, {nested(&Parser::unary)});
    if (token.text == "~") return make(token, Op::bit_xor, {nested(&Parser::unary), -1});
    if (token.text != "(") fail(token, "expected a number, a name or '('");
    const Expression inner = nested(&Parser::conditional);
    expect(")");
    return inner;
  }

  Expression number(const Token& token) const {
    std::string_view digits = token.text;
    const auto read = [&](auto& value) {
      const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
      return error == std::errc() && end == digits.data() + digits.size();
    };
    if (digits.find_first_not_of("0123456789") == std::string_view::npos) {
      std::int64_t whole = 0;
      if (!read(whole)) fail(token, "an integer must be below 2^63; for a float, add '.0'");
      if (digits.size() > 1 && digits[0] == '0')
        fail(token, "an integer can't start with 0, which in C makes it octal");
      return whole > far ? Value(whole) : Value(static_cast<int>(whole));
    }
    if (digits.ends_with('f') || digits.ends_with('F')) digits.remove_suffix(1);
    float real = 0;
    if (!read(real)) fail(token, "this is no decimal number that float32 can hold");
    return real;
  }

  std::vector<Expression> list(std::string_view closing) {
    std::vector items{nested(&Parser::conditional)};
    while (take(",")) items.push_back(nested(&Parser::conditional));
    expect(closing);
    return items;
  }

  Expression named(const Token& token) {
    const std::string name(token.text);
    if (take("(")) return call(token);
    if (take("[")) return element(token);
    if (const auto found = definitions_.find(token.text); found != definitions_.end()) return found->second;
    if (std::ranges::count(variables, token.text) > 0) return Expression::variable(name, Type::integer);
    if (name == "true" || name == "false") return name == "true";
    if (name == "inf") return std::numeric_limits<float>::infinity();
    if (name != "score")
      fail(token, fmt::format("unknown name '{0}'; use score, b, h, q, kv, or a tensor's element as in {0}[kv]", name));
    if (!vocabulary_.score) fail(token, "a mask can't read the score; in a score function, select -inf instead");
    return *vocabulary_.score;
  }

  Expression call(const Token& token) {
    const auto* function = std::ranges::find(functions, token.text, &Function::name);
    if (function == functions.end()) {
      fail(token, fmt::format("unknown function '{}'; use one of {}", token.text,
                              join(functions, ", ", [](const Function& each) { return each.name; })));
    }
    const std::vector<Expression> operands = list(")");
    if (operands.size() != function->operands)
      fail(token, fmt::format("{} takes {} operand(s), not {}", token.text, function->operands, operands.size()));
    return make(token, function->op, operands);
  }

  Expression element(const Token& token) {
    const std::string name(token.text);
    const auto found = vocabulary_.tensors.find(name);
    if (found == vocabulary_.tensors.end()) fail(token, fmt::format("no tensor named '{}' is given", name));
    const IndexedClass& tensor = found->second;
    if (tensor.rank > max_rank)
      fail(token, fmt::format("{} has {} axes; a function's tensor can have at most {}", name, tensor.rank, max_rank));
    const std::vector<Expression> indices = list("]");
    if (std::ssize(indices) != tensor.rank)
      fail(token, fmt::format("{} has {} axes, and here {} indices", name, tensor.rank, indices.size()));
    const auto alias = vocabulary_.aliases.find(name);
    return checked(token, [&] {
      return Expression::load(alias == vocabulary_.aliases.end() ? name : alias->second, type_of(tensor.dtype),
                              indices);
    });
  }

  std::string_view text_;
  const Vocabulary& vocabulary_;
  Token next_;
  std::map<std::string_view, Expression> definitions_;
  int operations_ = 0;
  int nesting_ = 0;
};

}  // namespace

Expression parse(std::string_view text, const Vocabulary& vocabulary) {
  if (text.size() > max_text_bytes)
    refuse("{} has {} bytes; it can have at most {}", vocabulary.what, text.size(), max_text_bytes);
  return Parser(text, vocabulary).whole();
}

Type type_of(DType dtype) {
  if (dtype == DType::boolean) return Type::boolean;
  if (dtype == DType::i64) return Type::wide;
  return is_floating(dtype) ? Type::real : Type::integer;
}

}  // namespace attnjit::expr

std::string attnjit::terms::literal(float number) {
  if (std::isnan(number)) refuse("a function can't have NaN as a constant");
  return fmt::format("({:#})", number);
}
