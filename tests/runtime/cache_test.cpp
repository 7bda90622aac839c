#include "attnjit/cache.hpp"

#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "attnjit/error.hpp"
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

TEST_CASE("Past its limit the cache drops what was used longest ago", "[runtime]") {
  EmptyCache cache;
  setenv("ATTNJIT_CACHE_MAX_MB", "1", 1);
  for (const char letter : std::string_view("abacab")) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    cache.compile(std::string(400'000, letter));
  }
  CHECK(cache.compiles == 4);
  CHECK(list_cache().size() == 2);
  setenv("ATTNJIT_CACHE_MAX_MB", "1G", 1);
  CHECK_THAT(message_of<UsageError>([&] { cache.compile(); }), says("ATTNJIT_CACHE_MAX_MB is '1G'"));
  unsetenv("ATTNJIT_CACHE_MAX_MB");
}

TEST_CASE("The cache is private, and what others could write is not trusted", "[runtime]") {
  using enum std::filesystem::perms;
  EmptyCache cache;
  std::filesystem::remove(cache.folder);
  cache.compile();
  for (const auto& path : {cache.folder, cache.folder / (list_cache().at(0).key + ".kernel")}) {
    const auto permissions = std::filesystem::status(path).permissions();
    CHECK((permissions & (group_all | others_all)) == none);
    for (const auto opening : {group_write, others_write}) {
      std::filesystem::permissions(path, permissions | opening);
      cache.compiles = 0;
      cache.compile();
      CHECK(cache.compiles == 1);
    }
    std::filesystem::permissions(path, permissions);
  }
}

TEST_CASE("What a killed writer left is in nobody's way, and goes in time", "[runtime]") {
  EmptyCache cache;
  const std::string binary = cache.compile();
  const auto entry = cache.folder / (list_cache().at(0).key + ".kernel");
  const std::filesystem::path temporary = entry.string() + ".0badf00d";
  std::filesystem::rename(entry, temporary);
  CHECK(cache.compile() == binary);
  CHECK(exists(temporary));
  last_write_time(temporary, last_write_time(temporary) - std::chrono::hours(2));
  cache.compile("other text");
  CHECK(!exists(temporary));
}

TEST_CASE("A full disk or a failing rename costs no result, and leaves no file", "[runtime]") {
  EmptyCache cache;
  const std::string binary = cache.compile();
  const auto entry = cache.folder / (list_cache().at(0).key + ".kernel");
  clear_cache();
  std::filesystem::create_directory(entry);
  CHECK(cache.compile() == binary);
  std::filesystem::remove(entry);

  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tiny{10, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const std::string when_full = cache.compile();
  setrlimit(RLIMIT_FSIZE, &limit);
  CHECK(when_full == binary);
  CHECK(std::filesystem::is_empty(cache.folder));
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

TEST_CASE("The memory cache drops what was used longest ago, while threads go on asking", "[runtime][threads]") {
  runtime::MemoryCache<int, int> cache;
  const auto use = [&](int key) {
    const int value = *cache.get(key, [&] { return std::make_shared<int>(key); });
    cache.trim(2, [](int) { return true; });
    return value;
  };
  for (const int key : {1, 2, 1, 3}) use(key);
  CHECK((cache.first_from(1) == 1 && cache.first_from(2) == 3 && !cache.first_from(9)));
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int n = 0; n < 2000; ++n) wrong += use(n % 5) == n % 5 ? 0 : 1;
      });
    }
  }
  CHECK(wrong == 0);
}

}  // namespace attnjit::test
