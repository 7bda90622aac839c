// The defaults that follow from a dense call's lengths.
#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::Shape;

// Only shapes count, so the tensors have no memory.
Schedule default_for(Pass pass, const Config& config, const Shape& shape) {
  alignas(16) static std::array<std::byte, 16> bytes;
  const auto rows = [&](std::int64_t count, std::int64_t heads) {
    return Tensor::contiguous(bytes.data(), config.dtype, {shape.batch, count, heads, config.head_dim});
  };
  BackwardTensors all;
  all.q = all.o = all.dout = all.dq = rows(shape.queries, shape.heads);
  all.k = all.v = all.dk = all.dv = rows(shape.keys, shape.kv_heads);
  all.lse = Tensor::contiguous(bytes.data(), DType::f32, {shape.batch, shape.heads, shape.queries});
  const ForwardTensors forward{.q = all.q, .k = all.k, .v = all.v, .o = all.dq};
  const ProblemClass problem = pass == Pass::backward ? classify(all) : classify(forward);
  return generate(config, pass, Target::parse("sm_90a"), problem).schedule();
}

}  // namespace

TEST_CASE("Short sequences get tiles that they fill", "[schedule]") {
  const Config config{.head_dim = 64};
  const Schedule tiny = default_for(Pass::forward, config, Shape{64, 4, 4, 49, 49});
  CHECK(tiny.kind == ScheduleKind::cooperative);
  CHECK(tiny.block_n == 64);
  CHECK(default_for(Pass::forward, config, Shape{64, 4, 4, 128, 128}).block_m == 128);
  CHECK(default_for(Pass::forward, config, Shape{64, 4, 4, 190, 190}).block_m == 192);
  CHECK(default_for(Pass::forward, config, Shape{64, 4, 1, 100, 100}).block_h == 0);
}

TEST_CASE("Backward over a few keys is one kernel at every head dim up to 256", "[schedule]") {
  for (int head_dim = 24; head_dim <= 256; head_dim += 32) {
    for (const auto& [queries, keys] : {std::pair{16, 16}, {135, 30}, {20, 37}, {135, 37}}) {
      CAPTURE(head_dim, queries, keys);
      CHECK(default_for(Pass::backward, {.head_dim = head_dim}, Shape{5, 2, 2, queries, keys})
                .switches.at("single-tile"));
    }
  }
}

TEST_CASE("Sums are ordered where walks are short, and where the call is deterministic", "[schedule]") {
  const auto is_ordered = [](const Config& config, int length) {
    return default_for(Pass::backward, config, Shape{4, 8, 8, length, length}).switches.at("ordered-sums");
  };
  CHECK(is_ordered({.head_dim = 64}, 1024));
  CHECK_FALSE(is_ordered({.head_dim = 64}, 8192));
  CHECK(is_ordered({.head_dim = 64, .mask = {.causal = true, .window = {.left = 127}}}, 8192));
  CHECK(is_ordered({.head_dim = 64, .deterministic = true}, 8192));
  CHECK(is_ordered({.head_dim = 128, .mask = {.causal = true}}, 3000));
  CHECK_FALSE(is_ordered({.head_dim = 128, .mask = {.causal = true}}, 8192));
}

TEST_CASE("A causal backward is split if its tiles walk whole groups of heads", "[schedule]") {
  const auto is_split = [](const Shape& shape, bool deterministic = false) {
    const Config config{.head_dim = 128, .mask = {.causal = true}, .deterministic = deterministic};
    return default_for(Pass::backward, config, shape).switches.at("split");
  };
  CHECK(is_split({12, 24, 4, 1500, 1500}));
  CHECK_FALSE(is_split({12, 4, 4, 1500, 1500}));
  CHECK_FALSE(is_split({1, 24, 4, 1500, 1500}));
  CHECK_FALSE(is_split({3, 24, 4, 6000, 6000}));
  CHECK_FALSE(is_split({3, 24, 4, 6000, 6000}, true));
}

TEST_CASE("Tiles share their keys where those are costly to load", "[schedule]") {
  const auto shares = [](int head_dim, int length, bool causal = false) {
    const Config config{.head_dim = head_dim, .mask = {.causal = causal}};
    return default_for(Pass::forward, config, Shape{8, 8, 8, length, length}).switches.at("multicast");
  };
  for (const int head_dim : {72, 104, 200, 256}) CHECK(shares(head_dim, 1500));
  for (const int head_dim : {40, 80, 128}) CHECK_FALSE(shares(head_dim, 1500));
  CHECK_FALSE(shares(104, 300));
  CHECK(shares(128, 20000));
  CHECK_FALSE(shares(128, 20000, true));
}

SCHEDULE_TEST(specialised, shared_odd_keys, "Pairs of tiles are right at head dims that straddle sectors",
              "[attention]") {
  for (const auto& [head_dim, keys] : {std::pair{72, 600}, {136, 150}, {200, 130}})
    check_attention(backend, {.head_dim = head_dim, .mask = {.causal = keys == 600}}, Shape{1, 1, 1, 600, keys});
}

SCHEDULE_TEST(specialised, widest_backward, "Backward is right where pairs of warpgroups share dQ", "[backward]") {
  for (const auto& [head_dim, softcap] : {std::pair{512, 0.0F}, {456, 0.0F}, {512, 5.0F}, {320, 0.0F}}) {
    check_attention(backend, {.head_dim = head_dim, .mask = {.causal = true}, .softcap = softcap},
                    Shape{1, 2, 1, 70, 100}, Pass::backward);
  }
}

BACKEND_TEST(short_shapes, "Forward is right with the tiles that short sequences get", "[attention]") {
  for (const auto& [head_dim, shape] : {std::pair{32, Shape{14, 3, 3, 49, 49}},
                                        {16, Shape{30, 4, 2, 18, 13}},
                                        {16, Shape{4, 3, 1, 180, 100}},
                                        {16, Shape{4, 3, 3, 180, 100}},
                                        {200, Shape{1, 1, 1, 2050, 20}}})
    check_attention(backend, {.head_dim = head_dim, .mask = {.causal = head_dim == 16}}, shape);
}

}  // namespace attnjit::test
