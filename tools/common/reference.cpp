#include "common/reference.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/planes.hpp"

namespace attnjit::tools {
namespace {

using detail::Against;
using detail::RowErrors;
using detail::underflow_threshold;

constexpr double infinity = std::numeric_limits<double>::infinity();
// The relative error of a dot product in float32.
constexpr double float_noise = 0x1p-20;

std::int64_t rows_in(const ConstTensor& tensor) { return length(tensor, 0) * length(tensor, 1) * length(tensor, 2); }

// The scores of the keys that a query's position lets it see, and their softmax.
struct Softmax {
  Softmax(const Definition& definition, const Plane& plane, std::int64_t row, std::int64_t head)
      : seen(definition.keys_seen(plane.sequence, row)) {
    const Row query = plane.descaled(plane.whole_query(definition.call, row, head), definition.call.extras.q_descale);
    const std::vector<Sink> sinks = definition.sinks(plane.sequence, head, row);
    for (const Sink& sink : sinks) largest = std::max(largest, sink.logit);
    for (std::int64_t key = seen.begin; key < seen.end; ++key) {
      scores.push_back(definition.score(plane.sequence, head, row, key, dot(query, plane.keys[key].values)));
      largest = std::max(largest, scores.back().logit);
    }
    if (largest == -infinity) return;
    for (const Sink& sink : sinks) sum += std::exp(sink.logit - largest);
    for (const Score& score : scores) {
      exponentials.push_back(std::exp(score.logit - largest));
      sum += exponentials.back();
    }
  }

  Interval seen;
  std::vector<Score> scores;
  double largest = -infinity;
  /// exp(logit - largest) for each score. It is empty if the query sees no key and has no sink.
  std::vector<double> exponentials;
  double sum = 0;
};

// Returns a query's row of o, and its lse.
std::pair<Expected, double> attend(const Definition& definition, const Plane& plane, std::int64_t row,
                                   std::int64_t head) {
  const Softmax softmax(definition, plane, row, head);
  Expected output{Row(length(definition.call.v, 3))};
  const double least = underflow_threshold(definition.config.dtype);
  for (std::size_t n = 0; n < softmax.exponentials.size(); ++n) {
    const double weight = softmax.exponentials[n];
    const double share = softmax.scores[n].kept / softmax.sum;
    if (weight != 0) output.add(weight * share, std::max(weight, least) * share, plane.values[softmax.seen.begin + n]);
  }
  return {output, softmax.largest + std::log(softmax.sum)};
}

// Works out what backward's outputs should be, one plane at a time, and gathers their errors.
class GradientCheck {
 public:
  explicit GradientCheck(const Definition& definition)
      : definition_(definition),
        call_(definition.call),
        dtype_(definition.config.dtype),
        least_(underflow_threshold(dtype_)) {
    for (const auto& [name, gradient] : call_.gradients) through_scores_[gradient_name(name)] = gradient;
    attention::for_each_field(call_, [&](TensorId id, const ConstTensor& field) {
      const TensorInfo& row = describe(id);
      if (!field.given() || row.is_matrix() || row.role_in(Job::backward).access != Access::write) return;
      // A tensor with an axis of keys goes into the scores, and one without holds sinks.
      (row.axes == attention::Axes::scores ? through_scores_ : through_sinks_)[std::string(row.name)] = field;
    });
  }

  void add_plane(const Plane& plane) {
    key_gradients_.assign(plane.key_rows.size(), {Row(length(call_.k, 3))});
    value_gradients_.assign(plane.key_rows.size(), {Row(length(call_.v, 3))});
    for (std::int64_t head = plane.heads.begin; head < plane.heads.end; ++head) {
      for (std::int64_t row = 0; row < plane.sequence.queries.size(); ++row) add_query(plane, row, head);
    }
    for (std::size_t n = 0; n < plane.key_rows.size(); ++n) {
      key_gradients_[n].compare(plane.key_row(call_.dk, plane.key_rows[n]), dk_);
      if (!is_joined()) value_gradients_[n].compare(plane.key_row(call_.dv, plane.key_rows[n]), dv_);
    }
  }

  // The gradient of a sink needs no keys, so every query is taken however large the problem is.
  void add_sinks() {
    if (through_sinks_.empty()) return;
    for (const Sequence& sequence : definition_.sequences()) {
      for (std::int64_t head = 0; head < length(call_.q, 2); ++head) {
        for (std::int64_t row = 0; row < sequence.queries.size(); ++row) add_sinks(Plane{sequence}, row, head);
      }
    }
  }

  std::vector<Deviation> deviations(bool complete) const {
    std::vector result{deviation_of(name_of(TensorId::dq), dq_, rows_in(call_.q)),
                       deviation_of(name_of(TensorId::dk), dk_, rows_in(call_.k))};
    if (!is_joined()) result.push_back(deviation_of(name_of(TensorId::dv), dv_, rows_in(call_.k)));
    const auto add = [&](const std::string& name, const ConstTensor& tensor, bool is_summed) {
      const std::int64_t rows = length(tensor, 3) == 0 ? 0 : rows_in(tensor);
      result.push_back(deviation_of(name, tensor_errors(name, tensor, is_summed ? rows : 0), rows));
    };
    for (const auto& [name, tensor] : through_scores_) add(name, tensor, complete);
    for (const auto& [name, tensor] : through_sinks_) add(name, tensor, true);
    return result;
  }

 private:
  // The gradient of a logit, the size that its rounding is in proportion to, and its noise.
  struct Difference {
    double value;
    double size;
    double noise;
  };

  bool is_joined() const { return !call_.dv.given(); }

  double delta_of(const Plane& plane, std::int64_t row, std::int64_t head) const {
    return dot(plane.query_row(call_.dout, row, head), plane.query_row(call_.o, row, head)) -
           plane.query_number(call_.dlse, row, head);
  }

  // Returns a row's lse as two parts, since adding them could round the smaller away. A coarse lse is computed afresh
  // here, so that a wrong residual from forward shows as an error.
  std::pair<double, double> lse_of(const Plane& plane, std::int64_t row, std::int64_t head) const {
    const double lse = plane.query_number(call_.lse, row, head);
    if (!call_.lse_residual.given() || !is_coarse(lse)) return {lse, 0};
    const Softmax softmax(definition_, plane, row, head);
    return {softmax.largest, std::log(softmax.sum)};
  }

  void add_query(const Plane& plane, std::int64_t row, std::int64_t head) {
    const Term q(plane.query_row(call_.q, row, head));
    const Term dout(plane.query_row(call_.dout, row, head));
    const auto [lse, residual] = lse_of(plane, row, head);
    const double delta = delta_of(plane, row, head);
    // This times a value's norm is the usual size of the value's dot product with dout.
    const double dout_element = dout.norm / std::sqrt(dout.values.size());
    const Interval seen = lse == -infinity ? Interval{} : definition_.keys_seen(plane.sequence, row);

    const bool checks_query = std::ranges::binary_search(plane.query_rows, row);
    Expected dq{Row(q.values.size())};
    auto next_checked = std::ranges::lower_bound(plane.key_rows, seen.begin);
    for (std::int64_t key = seen.begin; key < seen.end; ++key) {
      const auto place = next_checked - plane.key_rows.begin();
      const bool checks_key = next_checked != plane.key_rows.end() && *next_checked == key;
      if (checks_key) ++next_checked;
      if (!checks_query && !checks_key) continue;
      const Score score = definition_.score(plane.sequence, head, row, key, dot(q.values, plane.keys[key].values));
      const double weight = std::exp(score.logit - lse - residual);
      if (weight == 0) continue;
      const Term& value = plane.values[key];
      const double weight_gradient = score.kept * dot(dout.values, value.values);
      const Difference difference{
          weight * (weight_gradient - delta), std::max(weight, least_) * std::abs(weight_gradient - delta),
          float_noise * weight * (std::abs(weight_gradient) + std::abs(delta) + dout_element * value.norm)};
      if (checks_query) add_through_score(dq, score, difference, plane.keys[key]);
      if (!through_scores_.empty())
        add_to_tensors(plane.sequence, {plane.sequence.batch, head, row, key}, score, difference);
      if (!checks_key) continue;
      add_through_score(key_gradients_[place], score, difference, q);
      (is_joined() ? key_gradients_ : value_gradients_)[place].add(weight * score.kept,
                                                                   std::max(weight, least_) * score.kept, dout);
    }
    if (checks_query) dq.compare(plane.query_row(call_.dq, row, head), dq_);
  }

  // A slope such as 1 - tanh² is no more precise where it is small than where it is 1.
  void add_through_score(Expected& to, const Score& score, const Difference& difference, const Term& term) const {
    const double steepest = std::max(std::abs(score.slope), std::abs(definition_.scale()));
    to.add(score.slope * difference.value, steepest * std::max(difference.size, least_), term);
    to.noise += std::abs(score.slope) * difference.noise * term.norm;
  }

  void add_to_tensors(const Sequence& sequence, const Index& place, const Score& score, const Difference& difference) {
    definition_.for_tensor_slopes(
        sequence, place, score, [&](const std::string& name, const Index& index, double slope) {
          const ConstTensor& tensor = through_scores_.at(name);
          const std::int64_t columns = length(tensor, 3);
          const std::int64_t column = std::clamp<std::int64_t>(index[3], 0, columns - 1);
          auto& [row, column_noise] = sums_[{name, offset_of(tensor, {index[0], index[1], index[2], 0})}];
          row.sum.resize(columns);
          column_noise.resize(columns);
          row.sum[column] += difference.value * slope;
          row.term_squares += std::pow(difference.size * slope, 2);
          column_noise[column] += difference.noise * std::abs(slope);
          row.noise = std::max(row.noise, column_noise[column] * std::sqrt(columns));
        });
  }

  RowErrors tensor_errors(const std::string& name, const ConstTensor& tensor, std::int64_t rows) const {
    const Expected zeros{Row(length(tensor, 3))};
    RowErrors errors(dtype_, Against::float64);
    for (std::int64_t n = 0; n < rows; ++n) {
      const Index index{n / length(tensor, 2) / length(tensor, 1), n / length(tensor, 2) % length(tensor, 1),
                        n % length(tensor, 2), 0};
      const auto found = sums_.find({name, offset_of(tensor, index)});
      const Expected& wanted = found == sums_.end() ? zeros : found->second.first;
      wanted.compare(row_of(tensor, index[0], index[1], index[2]), errors);
    }
    return errors;
  }

  void add_sinks(const Plane& plane, std::int64_t row, std::int64_t head) {
    const double lse = plane.query_number(call_.lse, row, head);
    const double residual = is_coarse(lse) ? plane.query_number(call_.lse_residual, row, head) : 0;
    const double delta = delta_of(plane, row, head);
    for (const Sink& sink : definition_.sinks(plane.sequence, head, row)) {
      const auto found =
          through_sinks_.find(std::string(name_of(describe(sink.tensor).gradient.value_or(sink.tensor))));
      if (found == through_sinks_.end() || sink.logit == -infinity) continue;
      const auto& [name, tensor] = *found;
      const Index& index = sink.index;
      const double weight = std::exp(sink.logit - lse - residual);
      Expected& wanted = sums_[{name, offset_of(tensor, {index[0], index[1], index[2], 0})}].first;
      wanted.sum.resize(length(tensor, 3));
      wanted.sum.at(index[3]) -= weight * delta;
      wanted.noise += float_noise * weight * (std::abs(delta) + 1) * std::sqrt(wanted.sum.size());
    }
  }

  const Definition& definition_;
  const HostCall& call_;
  DType dtype_;
  double least_;
  RowErrors dq_{dtype_, Against::float64}, dk_{dq_}, dv_{dq_};
  std::vector<Expected> key_gradients_;
  std::vector<Expected> value_gradients_;
  /// The call's other gradients by name: those of tensors that go into the scores, and those of sinks.
  std::map<std::string, ConstTensor> through_scores_, through_sinks_;
  /// What each row of those should hold, with the noise of each of its columns. The key is the gradient's name and the
  /// offset at which the row starts.
  std::map<std::pair<std::string, std::int64_t>, std::pair<Expected, Row>> sums_;
};

}  // namespace

std::vector<Deviation> compare_backward(const Config& config, const HostCall& call, double effort,
                                        const RunOptions& options) {
  const Definition definition(config, call, options);
  GradientCheck gradients(definition);
  gradients.add_sinks();
  // A pair of a query and a key costs 3.5 times as much as in forward.
  return gradients.deviations(
      for_planes(definition, effort / 3.5, [&](const Plane& plane) { gradients.add_plane(plane); }));
}

std::vector<Deviation> compare_forward(const Config& config, const HostCall& call, double effort,
                                       const RunOptions& options) {
  const Definition definition(config, call, options);
  RowErrors o(config.dtype, Against::float64);
  detail::LseErrors lse(config.dtype, Against::float64,
                        config.softcap != 0 || config.score_function.find("tanh") != std::string::npos);
  for_planes(definition, effort, [&](const Plane& plane) {
    for (std::int64_t head = plane.heads.begin; head < plane.heads.end; ++head) {
      for (const std::int64_t row : plane.query_rows) {
        const auto [output, log_sum] = attend(definition, plane, row, head);
        output.compare(plane.query_row(call.o, row, head), o);
        lse.add(plane.query_number(call.lse, row, head), log_sum);
      }
    }
  });
  std::vector deviations{deviation_of(name_of(TensorId::o), o, rows_in(call.q))};
  if (call.lse.given()) deviations.push_back(deviation_of(name_of(TensorId::lse), lse, rows_in(call.q)));
  return deviations;
}

}  // namespace attnjit::tools
