// Runs the tests with a cache folder and a tuning file of their own.
#define CATCH_CONFIG_RUNNER
#include <cstdio>
#include <cstdlib>

#include "harness/catch.hpp"
#include "support/system.hpp"

namespace {

constexpr int exit_skipped = 77;
bool skipped = false;

}  // namespace

void attnjit::test::skip(const std::string& reason) {
  std::printf("SKIPPED: %s\n", reason.c_str());
  skipped = true;
}

int main(int count, char** arguments) try {
  const attnjit::TemporaryFolder cache;
  setenv("ATTNJIT_CACHE_DIR", (cache.path() / "cache").c_str(), 1);
  setenv("ATTNJIT_TUNING_FILE", (cache.path() / "tuning.json").c_str(), 1);
  if (Catch::Session().run(count, arguments) != 0) return 1;
  return skipped ? exit_skipped : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
