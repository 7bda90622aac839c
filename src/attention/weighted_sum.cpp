#include "attention/weighted_sum.hpp"

#include <numbers>

#include "support/arithmetic.hpp"

namespace attnjit::attention {

Partial merged(const std::vector<Partial>& parts) {
  const auto lse_of = [&](const Partial& part) { return select(part.lse == infinity, -infinity, part.lse); };
  Value top = -infinity;
  for (const Partial& part : parts) top = max(top, lse_of(part));
  const Value reference = select(top == -infinity, 0.0F, top);

  Value total = 0.0F;
  std::vector<Value> sums(parts[0].columns.size(), 0.0F);
  for (const Partial& part : parts) {
    const Value weight = exp2((lse_of(part) - reference) * std::numbers::log2e_v<float>);
    total = total + weight;
    for (std::size_t n = 0; n < sums.size(); ++n)
      sums[n] = select(weight == 0, sums[n], fma(weight, part.columns[n], sums[n]));
  }
  const Value factor = select(total == 0, 0.0F, reciprocal(total));
  for (Value& sum : sums) sum = sum * factor;
  return {fma(log2(total), std::numbers::ln2_v<float>, reference), sums};
}

}  // namespace attnjit::attention
