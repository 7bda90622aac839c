// Looking for the tiling nearest to a family's default that has what the caller wants, and that fits.
#pragma once

#include <span>

#include "attention/problem/kernel_family.hpp"
#include "call/request.hpp"

namespace attnjit::detail {

class Search {
 public:
  using KernelFamily = attention::KernelFamily;
  using Tiling = attention::Tiling;

  Search(const Request& request, const ir::TargetInfo& target, const KernelFamily& family);

  const attention::Preference& preferred() const { return preferred_; }

  /// Throws UsageError for a number or a switch that the family never takes.
  void check_ranges(const Schedule& wanted) const;
  /// Returns the default tiling, with whatever `wanted` sets in place of the defaults.
  Tiling overlay(const Schedule& wanted) const;
  /// Returns why a tiling can't be built, or nothing if it can.
  std::optional<std::string> problem(const Tiling& tiling) const;
  std::optional<Tiling> complete(const Schedule& wanted) const;
  /// Returns a sentence for an error message, with the smallest change to one of the wanted numbers that would work.
  std::string suggestion(const Schedule& wanted) const;

 private:
  bool vary_fields(const Schedule& wanted, Tiling& tiling, std::size_t index) const;
  bool vary_switches(Tiling& tiling, std::span<const attention::Switch> open) const;

  const Request& request_;
  const ir::TargetInfo& target_;
  const KernelFamily& family_;
  attention::Preference preferred_;
};

}  // namespace attnjit::detail
