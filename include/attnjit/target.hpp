// The GPU architectures that kernels can be generated for.
#pragma once

#include <compare>
#include <string_view>
#include <vector>

namespace attnjit {

class Target {
 public:
  /// Reads the name of an architecture or a product in any letter case, such as "sm_90a", "sm90" or "H100".
  static Target parse(std::string_view text);
  static std::vector<Target> all();

  std::string_view name() const { return name_; }

  auto operator<=>(const Target&) const = default;

 private:
  explicit Target(std::string_view name) : name_(name) {}

  std::string_view name_;
};

}  // namespace attnjit
