// Score and mask functions of your own, written in C++. Each is turned into the text that `Config` takes.
//
//     using namespace attnjit::terms;
//     const Table<int> doc("doc");
//     config.mask_function = kv <= q && doc(b, q) == doc(b, kv);
//     config.score_function = score - 0.1F * abs(q - kv);
#pragma once

#include <concepts>
#include <string>
#include <type_traits>
#include <utility>

namespace attnjit::terms {

/// Returns a number as the text of an expression spells it. Throws UsageError for a NaN.
std::string literal(float number);
inline std::string literal(int number) { return "(" + std::to_string(number) + ")"; }
inline std::string literal(bool truth) { return truth ? "true" : "false"; }

template <class T>
concept Kind = std::same_as<T, bool> || std::same_as<T, int> || std::same_as<T, float>;

/// An expression whose value has type `T`. It converts to the text that `Config` takes.
template <Kind T>
struct Term {
  std::string text;

  operator std::string() const { return text; }
};

inline const Term<float> score{"score"};
inline const Term<int> b{"b"}, h{"h"}, q{"q"}, kv{"kv"};

namespace detail {

template <Kind T>
Term<T> term(const Term<T>& given) {
  return given;
}
template <Kind T>
Term<T> term(T number) {
  return {literal(number)};
}
inline Term<float> term(double number) { return term(static_cast<float>(number)); }

template <Kind T>
T kind_of(const Term<T>&);
template <class Operand>
using KindOf = decltype(kind_of(term(std::declval<Operand>())));
template <class... Operands>
using Number = std::common_type_t<int, KindOf<Operands>...>;

template <class Operand>
concept IsTerm = requires(Operand each) { kind_of(each); };
template <class... Operands>
concept Mixed = (IsTerm<Operands> || ...) && requires { typename Number<Operands...>; };
template <class... Operands>
concept Whole = Mixed<Operands...> && std::same_as<Number<Operands...>, int>;

template <class First, class... Rest>
std::string list(const First& first, const Rest&... rest) {
  return (term(first).text + ... + (", " + term(rest).text));
}

}  // namespace detail

/// Stands for the tensor of this name in `Extras::tensors`. Calling it with an index for each axis reads an element as
/// a `T`.
template <Kind T>
class Table {
 public:
  explicit Table(std::string name) : name_(std::move(name)) {}

  template <class... Indices>
    requires std::same_as<detail::Number<Indices...>, int>
  Term<T> operator()(const Indices&... indices) const {
    return {name_ + "[" + detail::list(indices...) + "]"};
  }

 private:
  std::string name_;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ATTNJIT_OPERATOR(symbol, Operands, ...)                                                \
  template <class A, class B>                                                                  \
    requires detail::Operands<A, B>                                                            \
  Term<__VA_ARGS__> operator symbol(const A& left, const B& right) {                           \
    return {"(" + detail::term(left).text + " " #symbol " " + detail::term(right).text + ")"}; \
  }
#define ATTNJIT_FUNCTION(name, count, ...)                               \
  template <class... Operands>                                           \
    requires(sizeof...(Operands) == count && detail::Mixed<Operands...>) \
  Term<__VA_ARGS__> name(const Operands&... operands) {                  \
    return {#name "(" + detail::list(operands...) + ")"};                \
  }
// NOLINTEND(bugprone-macro-parentheses)

ATTNJIT_OPERATOR(+, Mixed, detail::Number<A, B>)
ATTNJIT_OPERATOR(-, Mixed, detail::Number<A, B>)
ATTNJIT_OPERATOR(*, Mixed, detail::Number<A, B>)
ATTNJIT_OPERATOR(/, Mixed, detail::Number<A, B>)
ATTNJIT_OPERATOR(%, Whole, int)
ATTNJIT_OPERATOR(<<, Whole, int)
ATTNJIT_OPERATOR(>>, Whole, int)
ATTNJIT_OPERATOR(&, Whole, int)
ATTNJIT_OPERATOR(|, Whole, int)
ATTNJIT_OPERATOR(^, Whole, int)
ATTNJIT_OPERATOR(<, Mixed, bool)
ATTNJIT_OPERATOR(<=, Mixed, bool)
ATTNJIT_OPERATOR(>, Mixed, bool)
ATTNJIT_OPERATOR(>=, Mixed, bool)
ATTNJIT_OPERATOR(==, Mixed, bool)
ATTNJIT_OPERATOR(!=, Mixed, bool)
ATTNJIT_OPERATOR(&&, Mixed, bool)
ATTNJIT_OPERATOR(||, Mixed, bool)
ATTNJIT_FUNCTION(abs, 1, detail::Number<Operands...>)
ATTNJIT_FUNCTION(min, 2, detail::Number<Operands...>)
ATTNJIT_FUNCTION(max, 2, detail::Number<Operands...>)
ATTNJIT_FUNCTION(exp, 1, float)
ATTNJIT_FUNCTION(log, 1, float)
ATTNJIT_FUNCTION(tanh, 1, float)
ATTNJIT_FUNCTION(sigmoid, 1, float)
ATTNJIT_FUNCTION(sqrt, 1, float)

#undef ATTNJIT_OPERATOR
#undef ATTNJIT_FUNCTION

template <Kind T>
Term<std::common_type_t<int, T>> operator-(const Term<T>& operand) {
  return {"(-" + operand.text + ")"};
}
template <Kind T>
Term<bool> operator!(const Term<T>& operand) {
  return {"(!" + operand.text + ")"};
}

/// Rounds towards zero, as `int` does in a function's text.
inline Term<int> to_int(const Term<float>& number) { return {"int(" + number.text + ")"}; }

/// Gives `chosen` where the condition holds and `otherwise` elsewhere. It stands in for `?:`, which C++ can't overload.
template <class A, class B>
Term<std::common_type_t<detail::KindOf<A>, detail::KindOf<B>>> select(const Term<bool>& condition, const A& chosen,
                                                                      const B& otherwise) {
  return {"select(" + detail::list(condition, chosen, otherwise) + ")"};
}

}  // namespace attnjit::terms
