// What a caller and a C function must agree on, as text that a test can compare.
#pragma once

#include <string>
#include <type_traits>

namespace attnjit::test {

/// Describes a type by what the ABI sees of it. A pointer to a 32-bit integer is "*i4".
template <class T>
std::string kind() {
  if constexpr (std::is_pointer_v<T>) {
    return "*" + kind<std::remove_pointer_t<T>>();
  } else if constexpr (std::is_scalar_v<T>) {
    return (std::is_floating_point_v<T> ? "f" : "i") + std::to_string(sizeof(T));
  } else {
    return "opaque";
  }
}

template <class Result, class... Parameters>
std::string signature(Result (* /*function*/)(Parameters...)) {
  return (kind<Result>() + ... + (" " + kind<Parameters>()));
}

}  // namespace attnjit::test

// These macros check one row of a table of driver constants or functions against the vendor's own header.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECK_CONSTANT(name, vendor_name, value) CHECK(name == static_cast<int>(vendor_name));
#define CHECK_FUNCTION(name, vendor_name, parameters)                          \
  CHECK(#name + test::signature(static_cast<Status(*) parameters>(nullptr)) == \
        #name + test::signature(decltype(&vendor_name){}));
// NOLINTEND(bugprone-macro-parentheses)
