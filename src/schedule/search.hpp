// Looking for the tiling nearest to a family's default that has what the caller wants, and that fits.
#pragma once

#include "schedule/kernel_family.hpp"

namespace attnjit::detail {

class Search {
 public:
  Search(const Request& request, const ir::TargetInfo& target, const KernelFamily& family);

  const Tiling& preferred() const { return preferred_; }

  /// Throws UsageError for a number or a switch that the family never takes.
  void check_ranges(const Schedule& wanted) const;
  /// The defaults, overridden by what is wanted.
  Tiling overlay(const Schedule& wanted) const;
  /// Why a tiling can't be built.
  std::optional<std::string> problem(const Tiling& tiling) const;
  std::optional<Tiling> complete(const Schedule& wanted) const;
  /// The smallest change to one of the wanted numbers that works.
  std::string suggestion(const Schedule& wanted) const;

 private:
  bool vary_fields(const Schedule& wanted, Tiling& tiling, std::size_t index) const;
  bool vary_switches(const Schedule& wanted, Tiling& tiling, std::map<std::string, bool>::iterator option) const;

  const Request& request_;
  const ir::TargetInfo& target_;
  const KernelFamily& family_;
  Tiling preferred_;
};

}  // namespace attnjit::detail
