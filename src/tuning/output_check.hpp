// Holding one schedule's results to another's.
#pragma once

#include <string>
#include <vector>

#include "call/call.hpp"

namespace attnjit::detail {

class OutputCheck {
 public:
  /// `dtype` is the narrowest that the computation goes through.
  OutputCheck(const Device& device, CallTensors tensors, DType dtype, Stream stream);

  /// Fills the outputs with NaN.
  void poison() const;
  /// Takes what they hold now to be right.
  void remember();
  /// How they differ from that by more than rounding, in any row; empty if they don't.
  std::string difference() const;

 private:
  /// The memory from an output's first element to its last.
  using Bytes = std::vector<std::byte>;

  struct Output {
    NamedTensor tensor;
    Bytes poisoned;
    Bytes right;
  };

  Bytes download(const NamedTensor& tensor) const;

  Device device_;
  Stream stream_;
  DType dtype_;
  std::vector<Output> outputs_;
};

}  // namespace attnjit::detail
