// Joining lists, and reading names as people spell them.
#pragma once

#include <string>
#include <string_view>

#include "support/error.hpp"

namespace attnjit {

/// Joins the items into one string, each as `show` renders it, with `separator` between them.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) {
    text.append(gap).append(show(item));
    gap = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

/// Returns whether `text` is one of the space-separated `words`, ignoring letter case, spaces, '-' and '_'.
bool is_one_of(std::string_view text, std::string_view words);

template <class Meaning>
struct Spelling {
  Meaning meaning;
  std::string_view name;
  std::string_view aliases{};
};

/// Returns the entry of `table` whose name or alias is `text`. If there is none, it throws a UsageError in which `what`
/// says what was being read.
template <class Table>
const auto& find_spelling(std::string_view what, std::string_view text, const Table& table) {
  for (const auto& entry : table) {
    if (is_one_of(text, entry.name) || is_one_of(text, entry.aliases)) return entry;
  }
  refuse("unknown {} '{}'; use one of {}", what, text, join(table, ", ", [](const auto& entry) { return entry.name; }));
}

template <class Table>
auto parse_spelling(std::string_view what, std::string_view text, const Table& table) {
  return find_spelling(what, text, table).meaning;
}

template <class Meaning, class Table>
std::string_view spell(std::string_view what, Meaning meaning, const Table& table) {
  for (const auto& entry : table) {
    if (entry.meaning == meaning) return entry.name;
  }
  refuse("{} is not a value of {}", static_cast<int>(meaning), what);
}

}  // namespace attnjit
