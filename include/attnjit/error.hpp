// The errors that the library throws, by whose fault they are.
#pragma once

#include <stdexcept>

namespace attnjit {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller asked for something impossible. The message names the argument, its value and what is allowed.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// A device, its driver or a vendor's tool is missing or failed. The simulator reports a kernel's faults this way.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// attnjit has broken one of its own invariants, which is a bug in the library.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace attnjit
