// The definition of attention, one score at a time and in float64. It shares no code with the kernels.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "bindings/named_tensors.hpp"

namespace attnjit::tools {

/// A call's tensors, in host memory and with any strides. A forward call leaves the gradients out.
using HostCall = BackwardTensors;
using Index = std::array<std::int64_t, 4>;

// These three treat every tensor as having four axes, of which those that it lacks come first and have length 1. Each
// index is clamped to its axis, which also broadcasts an axis of length 1.
std::int64_t offset_of(const ConstTensor& tensor, const Index& index);
double element(const ConstTensor& tensor, const Index& index);
std::int64_t length(const ConstTensor& tensor, int axis);

/// From this magnitude on, an lse in float32 is too coarse to recover its row's weights, and backward reads its
/// residual.
constexpr double coarse_lse = 0x1p10;
inline bool is_coarse(double lse) { return std::isfinite(lse) && std::abs(lse) >= coarse_lse; }

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter, std::uint64_t seed, int rounds);

/// The indices from `begin` up to but not including `end`.
struct Interval {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return std::max<std::int64_t>(end - begin, 0); }
  bool contains(std::int64_t index) const { return begin <= index && index < end; }
};

/// The rows of q and of k that belong to one sequence. Rows of a packed tensor that lie before or after all sequences
/// are treated as a sequence whose `batch` is -1.
struct Sequence {
  std::int64_t batch = 0;
  Interval queries;
  Interval keys;
  /// How many of the keys are in use.
  std::int64_t length = 0;
  /// The rows of padding that come before those keys.
  std::int64_t padding = 0;
  std::int64_t queries_in_use = 0;
};

struct Score {
  /// The input to the softmax, which is -inf if the key is hidden.
  double logit = 0;
  /// The logit's derivative with respect to q·k.
  double slope = 0;
  /// The factor by which dropout multiplies the key's weight.
  double kept = 1;
  /// The score after the softcap, which is the input to the score function.
  double capped = 0;
};

/// One more logit in a row's softmax, which has no value.
struct Sink {
  double logit = 0;
  /// The tensor that holds the logit, and its place there.
  TensorId tensor{};
  Index index{};
};

class Definition {
 public:
  Definition(const Config& config, const HostCall& call, const RunOptions& options);

  double scale() const { return scale_; }
  std::vector<Sequence> sequences() const;

  // In the methods below, rows and keys count from the start of their sequence.

  /// Returns a key's indices on the first two axes of k and v.
  std::pair<std::int64_t, std::int64_t> place_of_key(const Sequence& sequence, std::int64_t key) const;
  /// Returns the keys that the length, the causal mask, the window and the chunk let a row see.
  Interval keys_seen(const Sequence& sequence, std::int64_t row) const;
  Score score(const Sequence& sequence, std::int64_t head, std::int64_t row, std::int64_t key, double dot) const;
  bool is_chosen(const Sequence& sequence, std::int64_t head, std::int64_t row, std::int64_t key) const;
  /// Whether the lists, the block mask, the mask tensor and the mask function show a key that is among `keys_seen`.
  bool is_visible(const Sequence& sequence, std::int64_t head, std::int64_t row, std::int64_t key) const;
  /// Visits each element that goes into a logit, of the tensors whose gradients the call has. `visit` gets the name of
  /// the gradient, the element's index, and the logit's derivative with respect to the element.
  void for_tensor_slopes(
      const Sequence& sequence, const Index& index, const Score& score,
      const std::function<void(const std::string& gradient, const Index& element, double slope)>& visit) const;
  std::vector<Sink> sinks(const Sequence& sequence, std::int64_t head, std::int64_t row) const;

  const Config& config;
  const HostCall& call;

 private:
  std::int64_t position(const Sequence& sequence, std::int64_t row) const;
  bool is_dropped(const Index& index) const;

  HostFunction::Point point(const Sequence& sequence, const Index& index, double score) const;

  std::optional<HostFunction> score_function_;
  std::optional<HostFunction> mask_function_;
  HostFunction::Read read_;
  double scale_;
  std::uint64_t seed_;
  std::uint64_t offset_;
};

}  // namespace attnjit::tools
