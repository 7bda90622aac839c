// Checking that a candidate schedule writes the same outputs as the default one, apart from rounding.
#pragma once

#include <string>
#include <vector>

#include "call/call.hpp"

namespace attnjit::detail {

class OutputCheck {
 public:
  /// `dtype` is the narrowest type that the computation goes through.
  OutputCheck(const Device& device, CallTensors tensors, DType dtype, Stream stream);

  /// Fills the outputs with NaN, so that an element that a candidate doesn't write is noticed.
  void poison() const;
  /// Takes what the outputs hold now as the right values.
  void remember();
  /// Describes an output that differs from the right values by more than rounding. The text is empty if none does.
  std::string difference() const;

 private:
  /// A copy of the memory from an output's first element to its last.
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
