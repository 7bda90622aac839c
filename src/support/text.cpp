#include "support/text.hpp"

#include <algorithm>
#include <cctype>

namespace attnjit {
namespace {

std::string simplified(std::string_view text) {
  std::string result;
  for (const unsigned char letter : text) {
    if (letter != '-' && letter != '_' && letter != ' ') result += static_cast<char>(std::tolower(letter));
  }
  return result;
}

}  // namespace

bool is_one_of(std::string_view text, std::string_view words) {
  const std::string wanted = simplified(text);
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    if (simplified(word) == wanted) return true;
    words.remove_prefix(std::min(word.size() + 1, words.size()));
  }
  return false;
}

}  // namespace attnjit
