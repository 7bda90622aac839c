// Gives each of our readers damaged copies of good input. A reader must accept or refuse each copy, and never crash.
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include "files/safetensors.hpp"
#include "harness/catch.hpp"
#include "ir/evaluate.hpp"
#include "stored/bundle_file.hpp"
#include "support/hash.hpp"
#include "support/system.hpp"

namespace attnjit::test {
namespace {

// The damage is confined to the first `reach` bytes.
std::string damage(std::string text, std::size_t reach, std::mt19937& random) {
  constexpr std::array<std::string_view, 12> pieces{
      "-1", "99999999999999999999", "4294967296", "\xff\xff\xff\xff", "[", "(", "\"", ",", "0", "1e999", "null", "="};
  for (auto count = 1 + random() % 3; count > 0 && !text.empty(); --count) {
    const std::size_t at = random() % std::min(reach, text.size());
    const std::string_view piece = pieces.at(random() % pieces.size());
    switch (random() % 8) {
      case 0: text.resize(at); break;
      case 1: text.erase(at, random() % 8); break;
      case 2: text.insert(at, piece); break;
      case 3: text.replace(at, piece.size(), piece); break;
      case 4: text.insert(at, text.substr(random() % text.size(), random() % 24)); break;
      case 5: text[at] = static_cast<char>(random()); break;
      default: text[at] = static_cast<char>(text[at] ^ (1 << random() % 4));
    }
  }
  return text;
}

void fuzz(const std::string& good, int rounds, const std::function<void(const std::string&)>& read,
          std::size_t reach = std::string::npos) {
  read(good);
  std::mt19937 random(good.size());
  int refused = 0;
  for (int round = 0; round < rounds * (std::getenv("ATTNJIT_TEST_EXHAUSTIVE") == nullptr ? 1 : 30); ++round) {
    const std::string damaged = damage(good, reach, random);
    try {
      read(damaged);
    } catch (const UsageError&) {
      ++refused;
    } catch (const std::exception& error) {
      FAIL("round " << round << ": " << error.what());
    }
  }
  CHECK(refused > 0);
}

struct Scratch {
  std::string holding(const std::string& contents) const {
    std::ofstream(folder.path() / "file", std::ios::binary) << contents;
    return folder.path() / "file";
  }

  TemporaryFolder folder;
};

std::string sample(const std::string& path) { return read_file("tests/" + path).value_or(""); }

}  // namespace

TEST_CASE("Damaged tensor files are read or refused", "[fuzz]") {
  const Scratch scratch;
  std::string safetensors;
  tools::write_safetensors({{"q", tools::HostTensor::random(DType::f16, {2, 3}, 1)}, {"n", {DType::i64, {2}}}},
                           [&](std::string_view piece) { safetensors += piece; });
  for (const std::string& good : {safetensors, sample("tools/samples/fortran.npy"), sample("tools/samples/stored.npz"),
                                  sample("tools/samples/deflated.npz")}) {
    fuzz(good, 3000, [&](const std::string& contents) {
      const tools::TensorFiles files({scratch.holding(contents)});
      for (const std::string& name : files.names()) files.read(name);
    });
  }
}

TEST_CASE("Damaged tuning files and schedules are read or refused", "[fuzz]") {
  const Scratch scratch;
  fuzz(sample("compatibility/tuning-1.json"), 2000,
       [&](const std::string& text) { read_tunings(scratch.holding(text)); });
  fuzz("kind=cooperative, block_m=64, warps=4, stages=2, splits=1, query-in-registers=on", 1000,
       [](const std::string& text) {
         generate({.head_dim = 32, .schedule = parse_schedule(text)}, Pass::forward, Target::parse("sm_80"));
       });
}

TEST_CASE("Damaged bundles are read or refused, even with a checksum that matches", "[fuzz]") {
  const Scratch scratch;
  const std::string good = sample("compatibility/bundle-1.attnjit");
  const auto read = [&](const std::string& body) {
    for (const detail::BundledPlan& plan : detail::read_bundle_file(scratch.holding(body + hash(body)))) {
      const std::array<ir::Word, 1> inputs{-1};
      ir::RecipeValues(ir::Recipe(plan.program.recipe, [](const std::string&) { return 0; }),
                       inputs)(plan.program.workspace_bytes);
    }
  };
  fuzz(good.substr(0, good.size() - hash_digits), 500, read, good.find('\n'));
}

TEST_CASE("Damaged functions are compiled or refused", "[fuzz]") {
  const ProblemClass problem{.indexed = {{"table", {DType::f32, 2}}}};
  const auto compile = [&](Config config) {
    config.head_dim = 16;
    config.schedule = {.block_m = 16, .block_n = 16};
    generate(config, Pass::forward, Target::parse("sm_80"), problem);
  };
  fuzz("select(q > 3, tanh(score / 2.5e1), score) + table[h, min(abs(q - kv), 31)] * (1 << b)", 2000,
       [&](const std::string& text) { compile({.score_function = text}); });
  fuzz("(kv <= q && q / 64 == kv / 64) || !(kv % 5 != 0) || table[0, kv >> 2] > -1", 2000,
       [&](const std::string& text) { compile({.mask_function = text}); });
}

}  // namespace attnjit::test
