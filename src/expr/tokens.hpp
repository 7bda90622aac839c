// The words of an expression's text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace attnjit::expr {

struct Token {
  enum Kind : std::uint8_t { end, name, number, symbol };

  Kind kind = end;
  std::string_view text;
  /// Where the token starts in the text, counted from 0.
  std::size_t column = 0;
};

/// Returns the token that starts at `column`, or after the spaces there. A byte that starts no name or number is a
/// symbol.
Token token_at(std::string_view text, std::size_t column);

/// Returns the text as one line of printable ASCII, for an error message. Every byte keeps its column.
std::string printable(std::string_view text);

}  // namespace attnjit::expr
