#include "attention/scores/weighted_sum.hpp"

namespace attnjit::attention {

Partial merged(const std::vector<Partial>& parts) {
  std::vector<LogSum> lses;
  lses.reserve(parts.size());
  for (const Partial& part : parts) lses.push_back(part.lse);
  const auto [fractions, total] = shares_of(lses);

  std::vector<Value> sums(parts[0].columns.size(), 0.0F);
  for (std::size_t part = 0; part < parts.size(); ++part) {
    for (std::size_t n = 0; n < sums.size(); ++n)
      sums[n] = select(fractions[part] == 0, sums[n], fma(fractions[part], parts[part].columns[n], sums[n]));
  }
  return {total, sums};
}

}  // namespace attnjit::attention
