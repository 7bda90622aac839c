// Holds the simulator to what an H100 returned. A recording is a probe's output, as little-endian words.
#include "harness/catch.hpp"
#include "runtime/cuda/device.hpp"
#include "runtime/probes.hpp"
#include "support/system.hpp"

namespace attnjit::test {
namespace {

std::string path_of(const std::string& name) { return "tests/runtime/recordings/" + name + ".bin"; }

std::string as_bytes(const Words& words) { return {reinterpret_cast<const char*>(words.data()), 4 * words.size()}; }

bool has_hopper() { return cuda::count_devices() > 0 && cuda::open_device(0)->info().target.name() == "sm_90a"; }

}  // namespace

TEST_CASE("The simulator returns the bits that an H100 returned", "[runtime]") {
  for (const auto& [name, probe] : probes()) {
    INFO(name);
    const bool same = read_file(path_of(name)) == as_bytes(probe.simulate());
    CHECK(same);
  }
}

TEST_CASE("This GPU returns the bits that were recorded", "[gpu]") {
  if (!has_hopper()) return skip("the recordings need a Hopper GPU");
  for (const auto& [name, probe] : probes()) {
    INFO(name);
    const bool same = read_file(path_of(name)) == as_bytes(probe.run(*cuda::open_device(0)));
    CHECK(same);
  }
}

TEST_CASE("Record the probes anew", "[.record]") {
  REQUIRE(has_hopper());
  for (const auto& [name, probe] : probes()) replace_file(path_of(name), as_bytes(probe.run(*cuda::open_device(0))));
}

}  // namespace attnjit::test
