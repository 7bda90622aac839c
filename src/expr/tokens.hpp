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
  /// From 0.
  std::size_t column = 0;
};

/// The token that starts at `column`, or after the spaces there. Any byte that starts nothing else is a symbol.
Token token_at(std::string_view text, std::size_t column);

/// On one line, and in printable ASCII, with each byte in its column.
std::string printable(std::string_view text);

}  // namespace attnjit::expr
