#include "attention/scores/log_sum.hpp"

#include <numbers>

#include "support/arithmetic.hpp"

namespace attnjit::attention {

Value LogSum::residual() const { return select(abs(rounded()) < infinity, base - rounded() + rest, 0.0F); }

Shares shares_of(const std::vector<LogSum>& parts) {
  Value base = -infinity;
  for (const LogSum& part : parts) base = max(base, part.base);
  const Value empty = base == -infinity;

  // Where the bases are huge a `rest` can be large too, so subtracting the largest base is not enough. The exponents
  // need a maximum of their own.
  std::vector<Value> weights;
  Value top = -infinity;
  for (const LogSum& part : parts) {
    weights.push_back(select(part.base == base, 0.0F, part.base - base) + part.rest);
    top = max(top, weights.back());
  }
  Value total = 0.0F;
  for (Value& weight : weights) {
    weight = exp2((weight - top) * std::numbers::log2e_v<float>);
    total = total + weight;
  }
  const Value inverse = select(empty, 0.0F, reciprocal(total));
  for (Value& weight : weights) weight = weight * inverse;
  return {weights, {base, fma(log2(total), std::numbers::ln2_v<float>, top)}};
}

void LseTensors::store(const std::vector<Value>& indices, const LogSum& sum, const Value& condition) const {
  lse.store(indices, sum.rounded(), condition);
  residual.store(indices, sum.residual(), condition);
}

}  // namespace attnjit::attention
