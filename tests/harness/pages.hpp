// Caches of keys and values on shuffled pages.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "harness/attention.hpp"

namespace attnjit::test {

/// Where sequences of the given lengths lie in a pool, each with as many pages as the longest needs.
class ShuffledPages {
 public:
  ShuffledPages(std::vector<float> lengths, int page_size)
      : lengths_(std::move(lengths)),
        page_size_(page_size),
        per_sequence_((static_cast<int>(std::ranges::max(lengths_)) + page_size - 1) / page_size),
        pages_(lengths_.size() * per_sequence_) {
    std::iota(pages_.begin(), pages_.end(), 0.0F);
    std::ranges::shuffle(pages_, std::mt19937(1));
  }

  /// Adds "page_table" and "seqlens_k".
  void describe(tools::HostTensors& inputs) const {
    inputs["page_table"] = tensor_of(DType::i32, pages_);
    inputs["page_table"].shape = {std::ssize(lengths_), per_sequence_};
    inputs["seqlens_k"] = tensor_of(DType::i32, lengths_);
  }

  /// Returns a random pool whose unused slots hold NaN.
  tools::HostTensor pool(DType dtype, std::int64_t heads, std::int64_t head_dim, std::uint64_t seed) const {
    auto pool = tools::HostTensor::random(dtype, {std::ssize(pages_), page_size_, heads, head_dim}, seed);
    const std::int64_t slot_size = heads * head_dim;
    for (int key = 0; key < std::ssize(pages_) * page_size_; ++key) {
      if (key % (per_sequence_ * page_size_) < static_cast<int>(lengths_[key / page_size_ / per_sequence_])) continue;
      const std::int64_t slot = static_cast<std::int64_t>(pages_[key / page_size_]) * page_size_ + key % page_size_;
      for (std::int64_t n = 0; n < slot_size; ++n) pool.set(slot * slot_size + n, NAN);
    }
    return pool;
  }

 private:
  std::vector<float> lengths_;
  int page_size_;
  int per_sequence_;
  std::vector<float> pages_;
};

}  // namespace attnjit::test
