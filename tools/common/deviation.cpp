#include "common/deviation.hpp"

#include <numeric>

namespace attnjit::tools {

double dot(const Row& a, const Row& b) { return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0); }

Term::Term(Row row) : values(std::move(row)), norm(std::sqrt(dot(values, values))) {}

void Expected::add(double factor, double size, const Term& term) {
  if (size != 0) term_squares += size * term.norm * size * term.norm;
  for (std::size_t n = 0; n < term.values.size() && factor != 0; ++n) sum[n] += factor * term.values[n];
}

}  // namespace attnjit::tools
