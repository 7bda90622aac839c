#include "expr/tokens.hpp"

#include <algorithm>
#include <array>

#include "attnjit/host_function.hpp"

namespace attnjit {
namespace {

bool is_space(char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_letter(char letter) {
  return letter == '_' || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

}  // namespace

expr::Token expr::token_at(std::string_view text, std::size_t column) {
  const auto at = [&](std::size_t place) { return place < text.size() ? text[place] : '\0'; };
  while (is_space(at(column))) ++column;
  if (column == text.size()) return {Token::end, {}, column};

  std::size_t end = column + 1;
  Token::Kind kind = Token::symbol;
  if (is_letter(at(column))) {
    kind = Token::name;
    while (is_letter(at(end)) || is_digit(at(end))) ++end;
  } else if (is_digit(at(column)) || (at(column) == '.' && is_digit(at(end)))) {
    kind = Token::number;
    const auto is_exponent_sign = [&] {
      return (at(end) == '+' || at(end) == '-') && (at(end - 1) == 'e' || at(end - 1) == 'E');
    };
    while (is_letter(at(end)) || is_digit(at(end)) || at(end) == '.' || is_exponent_sign()) ++end;
  } else {
    constexpr auto pairs = std::to_array<std::string_view>({"<=", ">=", "==", "!=", "&&", "||", "<<", ">>"});
    end += std::ranges::count(pairs, text.substr(column, 2));
  }
  return {kind, text.substr(column, end - column), column};
}

std::string expr::printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, is_space, ' ');
  std::ranges::replace_if(result, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return result;
}

std::vector<std::string> indexed_tensors(const Config& config) {
  std::vector<std::string> names;
  for (const std::string_view function : {std::string_view(config.score_function), {config.mask_function}}) {
    for (expr::Token token = expr::token_at(function, 0); token.kind != expr::Token::end;) {
      const expr::Token next = expr::token_at(function, token.column + token.text.size());
      if (token.kind == expr::Token::name && next.text == "[" && std::ranges::count(names, token.text) == 0)
        names.emplace_back(token.text);
      token = next;
    }
  }
  return names;
}

}  // namespace attnjit
