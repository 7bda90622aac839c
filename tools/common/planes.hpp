// Cutting a call into planes, which the reference checks one at a time, and sampling them if the call is large.
#pragma once

#include <functional>

#include "common/definition.hpp"
#include "common/deviation.hpp"

namespace attnjit::tools {

Row row_of(const ConstTensor& tensor, std::int64_t first, std::int64_t second, std::int64_t third);

/// A plane is one KV head of one sequence, with the query heads that use it and the rows that are to be checked.
struct Plane {
  Row query_row(const ConstTensor& tensor, std::int64_t row, std::int64_t head) const {
    return row_of(tensor, sequence.batch, sequence.queries.begin + row, head);
  }
  /// Returns a row of q, followed by that of any q_rope.
  Row whole_query(const HostCall& call, std::int64_t row, std::int64_t head) const {
    Row query = query_row(call.q, row, head);
    if (!call.extras.q_rope.given()) return query;
    const Row rest = query_row(call.extras.q_rope, row, head);
    query.insert(query.end(), rest.begin(), rest.end());
    return query;
  }
  double query_number(const ConstTensor& tensor, std::int64_t row, std::int64_t head) const {
    return tensor.given() ? element(tensor, {0, sequence.batch, head, sequence.queries.begin + row}) : 0;
  }
  Row key_row(const ConstTensor& tensor, std::int64_t key) const {
    return row_of(tensor, sequence.batch, sequence.keys.begin + key, kv_head);
  }

  Row descaled(Row row, const ConstTensor& descale) const {
    for (double& value : row) value *= descale.given() ? element(descale, {0, 0, sequence.batch, kv_head}) : 1;
    return row;
  }

  Sequence sequence;
  std::int64_t kv_head = 0;
  Interval heads{};
  std::vector<std::int64_t> query_rows{};
  std::vector<std::int64_t> key_rows{};
  std::vector<Term> keys{};
  std::vector<Term> values{};
};

/// Visits as many planes and rows as `effort` multiplications can check. Returns whether that is the whole call.
bool for_planes(const Definition& definition, double effort, const std::function<void(const Plane&)>& visit);

}  // namespace attnjit::tools
