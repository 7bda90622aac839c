#include "attnjit/cache.hpp"

#include <atomic>
#include <thread>

#include "harness/catch.hpp"
#include "runtime/cache/disk_cache.hpp"
#include "runtime/cache/memory_cache.hpp"
#include "support/system.hpp"

namespace attnjit::test {
namespace {

struct EmptyCache {
  EmptyCache() { clear_cache(); }

  std::string compile(std::string_view source = "text", std::string_view compiler = "version 1") {
    return runtime::cached_compile({source, compiler, "a kernel"}, [&] {
      ++compiles;
      return std::string("\0binary\n", 8).append(source);
    });
  }

  std::filesystem::path folder = cache_directory().value_or("");
  int compiles = 0;
};

}  // namespace

TEST_CASE("The disk cache compiles once for each text and compiler", "[runtime]") {
  EmptyCache cache;
  const std::string first = cache.compile();
  CHECK(cache.compile() == first);
  CHECK(cache.compiles == 1);
  CHECK(cache.compile("other text") != first);
  cache.compile("text", "version 2");
  CHECK(cache.compiles == 3);
  REQUIRE(list_cache().size() == 3);
  CHECK(list_cache()[0].description == "a kernel");
}

TEST_CASE("An entry that is cut short or has any byte changed is rebuilt", "[runtime]") {
  EmptyCache cache;
  const std::string binary = cache.compile();
  const auto path = cache.folder / (list_cache()[0].key + ".kernel");
  const std::string intact = read_file(path).value_or("");
  for (std::size_t at = 0; at < intact.size(); ++at) {
    std::string flipped = intact;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, intact.substr(0, at)}) {
      replace_file(path, damaged);
      cache.compiles = 0;
      REQUIRE(cache.compile() == binary);
      REQUIRE(cache.compiles == 1);
    }
  }
  CHECK(read_file(path) == intact);
}

TEST_CASE("Clearing the cache spares files that aren't its own", "[runtime]") {
  EmptyCache cache;
  cache.compile();
  replace_file(cache.folder / "notes.kernel", "mine");
  CHECK(clear_cache() == 1);
  CHECK(std::filesystem::remove(cache.folder / "notes.kernel"));
}

TEST_CASE("Many threads that miss the memory cache make the value once", "[runtime]") {
  runtime::MemoryCache<int, int> cache;
  CHECK_THROWS(cache.get(1, []() -> std::shared_ptr<int> { throw std::runtime_error("no luck"); }));
  std::atomic<int> made = 0;
  std::atomic<int> sum = 0;
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] { sum += *cache.get(1, [&] { return std::make_shared<int>(++made); }); });
    }
  }
  CHECK(made == 1);
  CHECK(sum == 8);
}

}  // namespace attnjit::test
