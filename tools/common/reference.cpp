#include "common/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <span>

namespace attnjit::tools {
namespace {

using Row = std::vector<double>;
constexpr double infinity = std::numeric_limits<double>::infinity();

double element(const ConstTensor& tensor, std::initializer_list<std::int64_t> index) {
  const std::int64_t offset = std::inner_product(index.begin(), index.end(), tensor.strides.begin(), std::int64_t{0});
  return read_element(static_cast<const std::byte*>(tensor.data) + offset * size_of(tensor.dtype), tensor.dtype);
}

Row row_of(const ConstTensor& tensor, std::int64_t batch, std::int64_t row, std::int64_t head) {
  Row values(tensor.shape[3]);
  for (std::int64_t column = 0; column < std::ssize(values); ++column)
    values[column] = element(tensor, {batch, row, head, column});
  return values;
}

std::vector<Row> rows_of(const ConstTensor& tensor, std::int64_t batch, std::int64_t head) {
  std::vector<Row> rows(tensor.shape[1]);
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) rows[row] = row_of(tensor, batch, row, head);
  return rows;
}

double dot(const Row& a, const Row& b) { return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0); }

void add_scaled(Row& sum, double factor, const Row& row) {
  for (std::size_t n = 0; n < sum.size(); ++n) sum[n] += factor * row[n];
}

// All of 0 to count - 1, or about `wanted` of them with the first and the last.
std::vector<std::int64_t> sample(std::int64_t count, double wanted) {
  std::mt19937_64 generator(count);
  std::bernoulli_distribution chosen(std::min(wanted / static_cast<double>(count + 1), 1.0));
  std::vector<std::int64_t> indices;
  for (std::int64_t index = 0; index < count; ++index) {
    if (chosen(generator) || index == 0 || index == count - 1) indices.push_back(index);
  }
  return indices;
}

class Errors {
 public:
  // `noise` is the error that float32 must be allowed where terms cancel.
  void add(const Row& got, const Row& wanted, double noise = 0) {
    ++rows_;
    for (std::size_t n = 0; n < got.size(); ++n) {
      if (got[n] == wanted[n] && std::isinf(got[n])) continue;
      invalid_ |= !std::isfinite(got[n] - wanted[n]);
      const double difference = std::max(std::abs(got[n] - wanted[n]) - noise, 0.0);
      error_squares_ += difference * difference;
      squares_ += wanted[n] * wanted[n];
      largest_error_ = std::max(largest_error_, difference);
      largest_ = std::max(largest_, std::abs(wanted[n]));
      pointwise_ = std::max(pointwise_, difference / (1 + std::abs(wanted[n]) / 8));
    }
  }

  Deviation deviation(const std::string& name, DType dtype, std::int64_t rows) const {
    double error =
        largest_error_ == 0 ? 0 : std::max(std::sqrt(error_squares_ / squares_), largest_error_ / largest_ / 3);
    if (name == "lse") error = pointwise_;
    return {name, invalid_ ? infinity : error, dtype == DType::f16 ? 1e-3 : 8e-3, rows_, rows};
  }

 private:
  std::int64_t rows_ = 0;
  bool invalid_ = false;
  double error_squares_ = 0, squares_ = 0, largest_error_ = 0, largest_ = 0, pointwise_ = 0;
};

// The keys and values of one KV head.
class KeyHead {
 public:
  KeyHead(const Config& config, const HostCall& call, std::int64_t batch, std::int64_t kv_head)
      : keys(rows_of(call.k, batch, kv_head)),
        values(rows_of(call.v, batch, kv_head)),
        scale(config.scale ? *config.scale : 1 / std::sqrt(config.head_dim)),
        causal_(config.mask.causal),
        diagonal_(config.mask.align == Align::top_left ? 0 : call.k.shape[1] - call.q.shape[1]) {}

  struct Attention {
    /// Of the keys that the query sees.
    Row weights;
    Row output;
    double lse = -infinity;
  };

  std::int64_t keys_seen(std::int64_t row) const {
    return causal_ ? std::clamp<std::int64_t>(row + diagonal_ + 1, 0, std::ssize(keys)) : std::ssize(keys);
  }

  Attention attend(const Row& query, std::int64_t row) const {
    Attention result{.weights = Row(keys_seen(row)), .output = Row(query.size())};
    Row& weights = result.weights;
    if (weights.empty()) return result;
    for (std::size_t key = 0; key < weights.size(); ++key) weights[key] = scale * dot(query, keys[key]);
    const double largest = std::ranges::max(weights);
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight - largest);
    for (std::size_t key = 0; key < weights.size(); ++key) add_scaled(result.output, weights[key] /= sum, values[key]);
    result.lse = largest + std::log(sum);
    return result;
  }

  std::vector<Row> keys;
  std::vector<Row> values;
  double scale;

 private:
  bool causal_;
  std::int64_t diagonal_;
};

// Which KV heads, and which of their rows, a budget of multiplications can check.
struct Sample {
  Sample(const HostCall& call, double effort)
      : kv_heads(call.k.shape[2]), group(call.q.shape[2] / std::max<std::int64_t>(kv_heads, 1)) {
    const Dims& q = call.q.shape;
    const auto keys = static_cast<double>(call.k.shape[1] + 1);
    const auto queries = static_cast<double>(group * q[1] + 1);
    const double pairs = effort / static_cast<double>(2 * q[3]);
    // Reading a KV head costs as much as attending to it from a few dozen rows.
    planes = sample(q[0] * kv_heads, pairs / keys / std::min(256.0, queries));
    const double share = pairs / static_cast<double>(planes.size() + 1) / keys / queries;
    query_rows = sample(q[1], share * static_cast<double>(q[1] + 1));
    key_rows = sample(call.k.shape[1], share * keys);
  }

  std::int64_t kv_heads;
  std::int64_t group;
  /// batch · kv_heads + KV head.
  std::vector<std::int64_t> planes;
  std::vector<std::int64_t> query_rows;
  std::vector<std::int64_t> key_rows;
};

// A row of a gradient, with the size of the terms that cancel in it.
struct Gradient {
  Row sum;
  double terms = 0;

  double noise() const { return 0x1p-19 * terms; }
};

// What one query gives to the gradients.
class Query {
 public:
  Query(const HostCall& call, std::int64_t batch, std::int64_t row, std::int64_t head)
      : q_(row_of(call.q, batch, row, head)),
        dout_(row_of(call.dout, batch, row, head)),
        lse_(element(call.lse, {batch, head, row})),
        delta_(dot(dout_, row_of(call.o, batch, row, head)) -
               (call.dlse.given() ? element(call.dlse, {batch, head, row}) : 0)) {}

  void add_to_dq(const KeyHead& head, std::int64_t key, Gradient& dq) const { add(head, key, head.keys[key], dq); }

  void add_to_dk_and_dv(const KeyHead& head, std::int64_t key, Gradient& dk, Row& dv) const {
    add_scaled(dv, add(head, key, q_, dk), dout_);
  }

 private:
  // Adds dS times `factor`, and returns the weight.
  double add(const KeyHead& head, std::int64_t key, const Row& factor, Gradient& gradient) const {
    const double weight = std::exp(head.scale * dot(q_, head.keys[key]) - lse_);
    const double weight_gradient = dot(dout_, head.values[key]);
    add_scaled(gradient.sum, head.scale * weight * (weight_gradient - delta_), factor);
    gradient.terms += std::abs(head.scale) * weight * (std::abs(weight_gradient) + std::abs(delta_) + 1);
    return weight;
  }

  Row q_;
  Row dout_;
  double lse_;
  double delta_;
};

struct GradientErrors {
  Errors dq, dk, dv;

  void add_plane(const Config& config, const HostCall& call, const Sample& sample, std::int64_t plane) {
    const std::int64_t batch = plane / sample.kv_heads;
    const std::int64_t kv_head = plane % sample.kv_heads;
    const KeyHead key_head(config, call, batch, kv_head);
    const Row zeros(call.q.shape[3]);
    std::vector<Gradient> key_gradients(sample.key_rows.size(), {zeros});
    std::vector<Row> value_gradients(sample.key_rows.size(), zeros);
    for (std::int64_t index = 0; index < sample.group * call.q.shape[1]; ++index) {
      const std::int64_t head = kv_head * sample.group + index % sample.group;
      const std::int64_t row = index / sample.group;
      const Query query(call, batch, row, head);
      const std::int64_t seen = key_head.keys_seen(row);
      for (std::size_t n = 0; n < sample.key_rows.size() && sample.key_rows[n] < seen; ++n) {
        query.add_to_dk_and_dv(key_head, sample.key_rows[n], key_gradients[n], value_gradients[n]);
      }
      if (!std::ranges::binary_search(sample.query_rows, row)) continue;
      Gradient gradient{zeros};
      for (std::int64_t key = 0; key < seen; ++key) query.add_to_dq(key_head, key, gradient);
      dq.add(row_of(call.dq, batch, row, head), gradient.sum, gradient.noise());
    }
    for (std::size_t n = 0; n < sample.key_rows.size(); ++n) {
      dk.add(row_of(call.dk, batch, sample.key_rows[n], kv_head), key_gradients[n].sum, key_gradients[n].noise());
      dv.add(row_of(call.dv, batch, sample.key_rows[n], kv_head), value_gradients[n]);
    }
  }
};

std::int64_t rows_in(const ConstTensor& tensor) { return tensor.shape[0] * tensor.shape[1] * tensor.shape[2]; }

}  // namespace

std::vector<Deviation> compare_backward(const Config& config, const HostCall& call, double effort) {
  // A pair of a query and a key costs 3.5 times as much as in forward.
  const Sample sample(call, effort / 3.5);
  GradientErrors errors;
  for (const std::int64_t plane : sample.planes) errors.add_plane(config, call, sample, plane);
  return {errors.dq.deviation("dq", config.dtype, rows_in(call.q)),
          errors.dk.deviation("dk", config.dtype, rows_in(call.k)),
          errors.dv.deviation("dv", config.dtype, rows_in(call.k))};
}

std::vector<Deviation> compare_forward(const Config& config, const HostCall& call, double effort) {
  const Sample sample(call, effort);
  Errors o;
  Errors lse;
  for (const std::int64_t plane : sample.planes) {
    const std::int64_t batch = plane / sample.kv_heads;
    const std::int64_t kv_head = plane % sample.kv_heads;
    const KeyHead key_head(config, call, batch, kv_head);
    for (std::int64_t head = kv_head * sample.group; head < (kv_head + 1) * sample.group; ++head) {
      for (const std::int64_t row : sample.query_rows) {
        const KeyHead::Attention wanted = key_head.attend(row_of(call.q, batch, row, head), row);
        o.add(row_of(call.o, batch, row, head), wanted.output);
        if (call.lse.given()) lse.add({element(call.lse, {batch, head, row})}, {wanted.lse});
      }
    }
  }
  const std::int64_t all_rows = rows_in(call.q);
  std::vector deviations{o.deviation("o", config.dtype, all_rows)};
  if (call.lse.given()) deviations.push_back(lse.deviation("lse", config.dtype, all_rows));
  return deviations;
}

}  // namespace attnjit::tools
