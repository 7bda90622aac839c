// From a function's text to its expression.
#pragma once

#include <map>
#include <optional>

#include "attnjit/config.hpp"
#include "expr/expression.hpp"

namespace attnjit::expr {

constexpr std::size_t max_text_bytes = 16384;
constexpr int max_operations = 512;
constexpr int max_nesting = 64;

/// What the names in a text stand for, beside the integer variables b, h, q and kv.
struct Vocabulary {
  /// What error messages call the text, such as "the function".
  std::string_view what;
  /// The expression that the name `score` stands for. If there is none, the text is a mask and its result is a
  /// condition.
  std::optional<Expression> score;
  const IndexedClasses& tensors;
  /// Maps a tensor's name in the text to the name that its loads get. A tensor that isn't listed keeps its own name.
  std::map<std::string, std::string> aliases{};
};

/// Parses a function. If the text has a fault, it throws a UsageError that points at the column.
Expression parse(std::string_view text, const Vocabulary& vocabulary);

Type type_of(DType dtype);

}  // namespace attnjit::expr
