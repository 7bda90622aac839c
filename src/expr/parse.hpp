// From a function's text to its expression.
#pragma once

#include <map>
#include <optional>

#include "attnjit/config.hpp"
#include "expr/expression.hpp"

namespace attnjit::expr {

constexpr std::size_t max_text_bytes = 4096;
constexpr int max_operations = 128;
constexpr int max_nesting = 64;

/// What the names in a text stand for, beside the integer variables b, h, q and kv.
struct Vocabulary {
  /// Names the text in errors.
  std::string_view what;
  /// Without one, the text is a mask, and its result a condition.
  std::optional<Expression> score;
  const IndexedClasses& tensors;
  /// The name that a load gets for each tensor, if not the tensor's own.
  std::map<std::string, std::string> aliases{};
};

/// Throws UsageError, which points at the fault's column.
Expression parse(std::string_view text, const Vocabulary& vocabulary);

Type type_of(DType dtype);

}  // namespace attnjit::expr
