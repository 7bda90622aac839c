// Through this state, a test can observe and steer a stand-in driver that it has loaded.
#pragma once

#include <atomic>
#include <cstdlib>
#include <string_view>

struct StandIn {
  /// Calls to the driver count this down, and the one that takes it from 1 to 0 fails. Every call of the function that
  /// STAND_IN_FAIL names fails too.
  std::atomic<int> calls_to_failure = 0;
  /// This counts the allocations, events and compile jobs that have not been given back.
  std::atomic<int> held = 0;
  std::atomic<int> modules = 0;
  std::atomic<int> compiles = 0;
  std::atomic<int> device_of_last_launch = -1;
  std::atomic<int> early_starts = 0;
  /// While this is set, no event completes.
  std::atomic<bool> busy = false;
  /// A graph is capturing this stream, unless it is null. A call that the driver forbids meanwhile spoils the capture.
  std::atomic<void*> capturing = nullptr;
  std::atomic<bool> capture_spoilt = false;

  bool captures(void* stream) const { return stream != nullptr && stream == capturing; }

  bool fails(std::string_view function) {
    static const char* const named = std::getenv("STAND_IN_FAIL");
    return --calls_to_failure == 0 || (named != nullptr && function == named);
  }
};

extern "C" StandIn* stand_in();
