#include "common/reference.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

namespace attnjit::tools {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Row row_of(const ConstTensor& tensor, std::int64_t first, std::int64_t second, std::int64_t third) {
  Row values(length(tensor, 3));
  for (std::int64_t column = 0; column < std::ssize(values); ++column)
    values[column] = element(tensor, {first, second, third, column});
  return values;
}

std::int64_t rows_in(const ConstTensor& tensor) { return length(tensor, 0) * length(tensor, 1) * length(tensor, 2); }

double dot(const Row& a, const Row& b) { return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0); }

void add_scaled(Row& sum, double factor, const Row& row) {
  for (std::size_t n = 0; n < sum.size() && factor != 0; ++n) sum[n] += factor * row[n];
}

// All of 0 to count - 1, or about this share of them with the first and the last.
std::vector<std::int64_t> sample(std::int64_t count, double share) {
  std::mt19937_64 generator(count);
  std::bernoulli_distribution chosen(std::min(share, 1.0));
  std::vector<std::int64_t> indices;
  for (std::int64_t index = 0; index < count; ++index) {
    if (chosen(generator) || index == 0 || index == count - 1) indices.push_back(index);
  }
  return indices;
}

// One KV head of one sequence, and the rows of it that are checked.
struct Plane {
  Row query_row(const ConstTensor& tensor, std::int64_t row, std::int64_t head) const {
    return row_of(tensor, sequence.batch, sequence.queries.begin + row, head);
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
  Interval heads;
  std::vector<std::int64_t> query_rows;
  std::vector<std::int64_t> key_rows;
  std::vector<Row> keys{};
  std::vector<Row> values{};
};

// Visits those that a budget of multiplications can check. Returns whether that is everything.
template <class Visit>
bool for_planes(const Definition& definition, double effort, Visit visit) {
  const HostCall& call = definition.call;
  const std::vector<Sequence> sequences = definition.sequences();
  const std::int64_t kv_heads = length(call.k, 2);
  const std::int64_t group = length(call.q, 2) / std::max<std::int64_t>(kv_heads, 1);
  double all = 1;
  double least = 1;
  for (const Sequence& sequence : sequences) {
    const auto cost = static_cast<double>(kv_heads * (sequence.length + 1) * (length(call.q, 3) + length(call.v, 3)));
    const auto queries = static_cast<double>(group * sequence.queries.size() + 1);
    all += cost * queries;
    // Reading a KV head costs as much as attending to it from a few dozen rows.
    least += cost * std::min(256.0, queries);
  }
  const std::int64_t count = std::ssize(sequences) * kv_heads;
  const std::vector<std::int64_t> chosen = sample(count, effort / least);
  const double share = effort / all * static_cast<double>(count + 1) / static_cast<double>(chosen.size() + 1);
  for (const std::int64_t index : chosen) {
    const Sequence& sequence = sequences[index / kv_heads];
    const std::int64_t kv_head = index % kv_heads;
    Plane plane{sequence,
                kv_head,
                {kv_head * group, (kv_head + 1) * group},
                sample(sequence.queries.size(), share),
                sample(sequence.keys.size(), share)};
    for (std::int64_t key = 0; key < sequence.length; ++key) {
      const auto [first, second] = definition.place_of_key(sequence, key);
      plane.keys.push_back(plane.descaled(row_of(call.k, first, second, kv_head), call.extras.k_descale));
      plane.values.push_back(plane.descaled(row_of(call.v, first, second, kv_head), call.extras.v_descale));
    }
    visit(plane);
  }
  return effort >= all;
}

// A query's output and its lse.
std::pair<Row, double> attend(const Definition& definition, const Plane& plane, std::int64_t row, std::int64_t head) {
  const Row query = plane.descaled(plane.query_row(definition.call.q, row, head), definition.call.extras.q_descale);
  const Interval seen = definition.keys_seen(plane.sequence, row);
  const double sink = definition.sink(plane.sequence, head);
  std::vector<Score> scores;
  double largest = sink;
  for (std::int64_t key = seen.begin; key < seen.end; ++key) {
    scores.push_back(definition.score(plane.sequence, head, row, key, dot(query, plane.keys[key])));
    largest = std::max(largest, scores.back().logit);
  }
  Row output(length(definition.call.v, 3));
  if (largest == -infinity) return {output, -infinity};
  double sum = std::exp(sink - largest);
  for (Score& score : scores) sum += score.logit = std::exp(score.logit - largest);
  for (std::size_t n = 0; n < scores.size(); ++n)
    add_scaled(output, scores[n].logit / sum * scores[n].kept, plane.values[seen.begin + n]);
  return {output, largest + std::log(sum)};
}

// A row of a gradient, with the size of the terms that cancel in it.
struct Gradient {
  Row sum;
  double terms = 0;

  void compare(const Row& got, Errors& errors) const { errors.add(got, sum, 0x1p-20 * terms); }
};

class Gradients {
 public:
  explicit Gradients(const Definition& definition)
      : definition_(definition), call_(definition.call), sinks_{Row(length(call_.q, 2))}, tensors_(call_.gradients) {
    if (call_.dbias.given()) tensors_["bias"] = call_.dbias;
  }

  void add_plane(const Plane& plane) {
    key_gradients_.assign(plane.key_rows.size(), {Row(length(call_.k, 3))});
    value_gradients_.assign(plane.key_rows.size(), Row(length(call_.v, 3)));
    for (std::int64_t head = plane.heads.begin; head < plane.heads.end; ++head) {
      for (std::int64_t row = 0; row < plane.sequence.queries.size(); ++row) add_query(plane, row, head);
    }
    for (std::size_t n = 0; n < plane.key_rows.size(); ++n) {
      key_gradients_[n].compare(plane.key_row(call_.dk, plane.key_rows[n]), dk_);
      dv_.add(plane.key_row(call_.dv, plane.key_rows[n]), value_gradients_[n]);
    }
  }

  std::vector<Deviation> deviations(bool complete) const {
    const DType dtype = definition_.config.dtype;
    std::vector result{dq_.deviation("dq", dtype, rows_in(call_.q)), dk_.deviation("dk", dtype, rows_in(call_.k)),
                       dv_.deviation("dv", dtype, rows_in(call_.k))};
    for (const auto& [name, tensor] : tensors_)
      result.push_back((complete ? tensor_errors(name) : Errors()).deviation("d" + name, dtype, rows_in(tensor)));
    if (!call_.dsinks.given()) return result;
    Errors errors;
    if (complete) sinks_.compare(row_of(call_.dsinks, 0, 0, 0), errors);
    result.push_back(errors.deviation("dsinks", dtype, 1));
    return result;
  }

 private:
  void add_query(const Plane& plane, std::int64_t row, std::int64_t head) {
    const Row q = plane.query_row(call_.q, row, head);
    const Row dout = plane.query_row(call_.dout, row, head);
    const double lse = plane.query_number(call_.lse, row, head);
    const double delta = dot(dout, plane.query_row(call_.o, row, head)) - plane.query_number(call_.dlse, row, head);
    const double dout_norm = std::sqrt(dot(dout, dout));
    const Interval seen = lse == -infinity ? Interval{} : definition_.keys_seen(plane.sequence, row);
    if (const double sink = definition_.sink(plane.sequence, head); sink > -infinity) {
      sinks_.sum[head] -= std::exp(sink - lse) * delta;
      sinks_.terms += std::exp(sink - lse) * (std::abs(delta) + 1);
    }

    const bool checks_query = std::ranges::binary_search(plane.query_rows, row);
    Gradient dq{Row(q.size())};
    auto checked_key = std::ranges::lower_bound(plane.key_rows, seen.begin);
    for (std::int64_t key = seen.begin; key < seen.end; ++key) {
      const bool checks_key = checked_key != plane.key_rows.end() && *checked_key == key;
      if (!checks_query && !checks_key) continue;
      const Score score = definition_.score(plane.sequence, head, row, key, dot(q, plane.keys[key]));
      const double weight = std::exp(score.logit - lse);
      const double weight_gradient = score.kept * dot(dout, plane.values[key]);
      const double gradient = weight * (weight_gradient - delta);
      const double terms = weight * (std::abs(weight_gradient) + std::abs(delta) + dout_norm);
      const auto add = [&](Gradient& to, const Row& factor) {
        add_scaled(to.sum, score.slope * gradient, factor);
        to.terms += std::abs(score.slope) * terms;
      };
      if (checks_query) add(dq, plane.keys[key]);
      if (!tensors_.empty() && weight > 0)
        add_to_tensors(plane.sequence, {plane.sequence.batch, head, row, key}, score, gradient, terms);
      if (!checks_key) continue;
      const auto n = checked_key++ - plane.key_rows.begin();
      add(key_gradients_[n], q);
      add_scaled(value_gradients_[n], weight * score.kept, dout);
    }
    if (checks_query) dq.compare(plane.query_row(call_.dq, row, head), dq_);
  }

  void add_to_tensors(const Sequence& sequence, const Index& place, const Score& score, double gradient, double terms) {
    definition_.for_tensor_slopes(
        sequence, place, score, [&](const std::string& name, const Index& index, double slope) {
          const Tensor& tensor = tensors_.at(name);
          const std::int64_t columns = length(tensor, 3);
          const std::int64_t column = std::clamp<std::int64_t>(index[3], 0, columns - 1);
          auto& [row, column_terms] = sums_[{name, offset_of(tensor, {index[0], index[1], index[2], 0})}];
          row.sum.resize(columns);
          column_terms.resize(columns);
          row.sum[column] += gradient * slope;
          row.terms = std::max(row.terms, column_terms[column] += terms * std::abs(slope));
        });
  }

  Errors tensor_errors(const std::string& name) const {
    const ConstTensor tensor = tensors_.at(name);
    const Gradient zeros{Row(length(tensor, 3))};
    Errors errors;
    for (std::int64_t n = 0; n < rows_in(tensor) && !zeros.sum.empty(); ++n) {
      const Index index{n / length(tensor, 2) / length(tensor, 1), n / length(tensor, 2) % length(tensor, 1),
                        n % length(tensor, 2), 0};
      const auto found = sums_.find({name, offset_of(tensor, index)});
      (found == sums_.end() ? zeros : found->second.first)
          .compare(row_of(tensor, index[0], index[1], index[2]), errors);
    }
    return errors;
  }

  const Definition& definition_;
  const HostCall& call_;
  Errors dq_, dk_, dv_;
  std::vector<Gradient> key_gradients_;
  std::vector<Row> value_gradients_;
  Gradient sinks_;
  /// The gradients of the bias and the functions' tensors; and what they should be, by where each row starts, with the
  /// size of each column's terms.
  std::map<std::string, Tensor> tensors_;
  std::map<std::pair<std::string, std::int64_t>, std::pair<Gradient, Row>> sums_;
};

}  // namespace

std::vector<Deviation> compare_backward(const Config& config, const HostCall& call, double effort,
                                        const RunOptions& options) {
  const Definition definition(config, call, options);
  Gradients gradients(definition);
  // A pair of a query and a key costs 3.5 times as much as in forward.
  return gradients.deviations(
      for_planes(definition, effort / 3.5, [&](const Plane& plane) { gradients.add_plane(plane); }));
}

std::vector<Deviation> compare_forward(const Config& config, const HostCall& call, double effort,
                                       const RunOptions& options) {
  const Definition definition(config, call, options);
  Errors o;
  Errors lse;
  for_planes(definition, effort, [&](const Plane& plane) {
    for (std::int64_t head = plane.heads.begin; head < plane.heads.end; ++head) {
      for (const std::int64_t row : plane.query_rows) {
        const auto [output, log_sum] = attend(definition, plane, row, head);
        o.add(plane.query_row(call.o, row, head), output);
        lse.add({plane.query_number(call.lse, row, head)}, {log_sum});
      }
    }
  });
  std::vector deviations{o.deviation("o", config.dtype, rows_in(call.q))};
  if (call.lse.given()) deviations.push_back(lse.deviation("lse", config.dtype, rows_in(call.q)));
  return deviations;
}

}  // namespace attnjit::tools
