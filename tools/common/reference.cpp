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
  void add(const Row& got, const Row& wanted) {
    ++rows_;
    for (std::size_t n = 0; n < got.size(); ++n) {
      if (got[n] == wanted[n] && std::isinf(got[n])) continue;
      const double difference = std::abs(got[n] - wanted[n]);
      invalid_ |= !std::isfinite(difference);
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

}  // namespace

std::vector<Deviation> compare_with_reference(const Config& config, const HostCall& call, double effort) {
  const Dims& q = call.q.shape;
  const std::int64_t kv_heads = call.k.shape[2];
  const std::int64_t group = q[2] / std::max<std::int64_t>(kv_heads, 1);
  // Reading a KV head costs as much as attending to it from a few dozen rows.
  const double affordable_rows = effort / (2 * static_cast<double>((call.k.shape[1] + 1) * q[3]));
  const std::vector<std::int64_t> planes =
      sample(q[0] * kv_heads, affordable_rows / std::min(256.0, static_cast<double>(group * q[1] + 1)));
  const std::vector<std::int64_t> rows =
      sample(q[1], affordable_rows / static_cast<double>(std::ssize(planes) * group + 1));

  Errors o;
  Errors lse;
  for (const std::int64_t plane : planes) {
    const std::int64_t batch = plane / kv_heads;
    const KeyHead key_head(config, call, batch, plane % kv_heads);
    for (std::int64_t head = plane % kv_heads * group; head < (plane % kv_heads + 1) * group; ++head) {
      for (const std::int64_t row : rows) {
        const KeyHead::Attention wanted = key_head.attend(row_of(call.q, batch, row, head), row);
        o.add(row_of(call.o, batch, row, head), wanted.output);
        if (call.lse.given()) lse.add({element(call.lse, {batch, head, row})}, {wanted.lse});
      }
    }
  }
  const std::int64_t all_rows = q[0] * q[1] * q[2];
  std::vector deviations{o.deviation("o", config.dtype, all_rows)};
  if (call.lse.given()) deviations.push_back(lse.deviation("lse", config.dtype, all_rows));
  return deviations;
}

}  // namespace attnjit::tools
