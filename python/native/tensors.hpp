// Borrowing any framework's tensors through DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "bindings/named_call.hpp"

namespace attnjit::python {

namespace nb = nanobind;

/// Says which of a call's tensors are outputs. They can't be read-only, and a copy can't stand in for them.
struct Outputs {
  bool contains(std::string_view name) const;

  tools::Job job;
  /// The configuration whose functions may have taken a built-in tensor's name. It is null for merge and append.
  const Config* config = nullptr;
};

/// Holds one call's tensors, which must all be on one device. Making and destroying it needs the GIL.
class Borrowed {
 public:
  /// Borrows the tensors that are not None. `stream` is the caller's choice, if it made one.
  Borrowed(const nb::dict& tensors, Outputs outputs, std::optional<Stream> stream);

  /// Returns the device that holds the tensors, which for host memory is the simulator.
  Device device() const;
  /// Returns the stream that the caller chose. Without one, it returns the framework's current stream, or the default
  /// stream if the framework has no way to report that.
  Stream stream() const;
  /// Borrows the tensor that serves as the workspace, and returns its address.
  void* address_of(nb::handle tensor) { return view_of("the workspace", tensor).data; }

  tools::NamedCall call;

 private:
  struct ExchangeApi;

  void learn_type(nb::handle type);
  nb::object without_lazy_negation(const std::string_view& name, nb::handle tensor) const;
  Tensor view_of(const std::string_view& name, nb::handle tensor);
  nb::dlpack::dltensor describe(const std::string_view& name, nb::handle tensor);

  Outputs outputs_;
  /// The device and the name of the first tensor, with which the others must agree.
  std::optional<nb::dlpack::device> place_;
  std::string_view first_;
  std::optional<Stream> stream_;
  /// The Python type of the latest tensor, and what was looked up on it, so that tensors of one type need one look-up.
  /// Only PyTorch's tensors have an `is_neg` method.
  nb::handle type_;
  const ExchangeApi* api_ = nullptr;
  nb::object is_neg_;
  /// The exchange API of any tensor that had one, through which the framework's current stream is asked for.
  const ExchangeApi* stream_api_ = nullptr;
  bool from_pytorch_ = false;
  std::vector<nb::object> kept_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
};

}  // namespace attnjit::python
