// What a test can see and steer of a stand-in driver that it has loaded.
#pragma once

#include <atomic>
#include <cstdlib>
#include <string_view>

struct StandIn {
  /// The call that takes this from 1 to 0 fails. So does each call of the function that STAND_IN_FAIL names.
  std::atomic<int> calls_to_failure = 0;
  /// Allocations, events and compile jobs that have not been given back.
  std::atomic<int> held = 0;
  std::atomic<int> modules = 0;
  std::atomic<int> compiles = 0;
  std::atomic<int> device_of_last_launch = -1;

  bool fails(std::string_view function) {
    static const char* const named = std::getenv("STAND_IN_FAIL");
    return --calls_to_failure == 0 || (named != nullptr && function == named);
  }
};

extern "C" StandIn* stand_in();
