// The C ABI, as a C program would call it.
#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "attnjit/attnjit.h"
#include "harness/catch.hpp"

using attnjit::test::says;

namespace {

constexpr std::array<std::int64_t, 4> shape{1, 20, 1, 32};
constexpr std::array<std::int64_t, 3> rows{1, 1, 20};

// q is 0 and the other inputs are 1.
class Problem {
 public:
  explicit Problem(std::initializer_list<const char*> names) {
    REQUIRE(attnjit_device_open("sim:sm_80", nullptr, &device) == ATTNJIT_OK);
    for (const char* text : names) {
      const std::string_view name = text;
      float* data = memory_.emplace_back(20 * 32, name == "q" ? 0 : 1).data();
      const bool is_lse = name.starts_with("lse");
      tensors.push_back({sizeof(attnjit_tensor), text, data, ATTNJIT_F32, is_lse ? 3 : 4,
                         is_lse ? rows.data() : shape.data(), nullptr});
    }
  }
  ~Problem() { attnjit_device_close(device); }
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;

  float first(int tensor) const { return memory_[tensor][0]; }
  std::string objection(const attnjit_config* config = nullptr, int pass = ATTNJIT_FORWARD) const {
    const attnjit_status status = attnjit_supports(device, pass, config, tensors.data(), tensors.size());
    return status == ATTNJIT_USAGE_ERROR ? attnjit_last_error() : "status " + std::to_string(status);
  }

  attnjit_device* device = nullptr;
  std::vector<attnjit_tensor> tensors;

 private:
  std::vector<std::vector<float>> memory_;
};

TEST_CASE("Supports gives a reason, and needs no memory", "[c]") {
  Problem problem{"q", "k", "v", "o"};
  for (attnjit_tensor& tensor : problem.tensors) tensor.data = nullptr;
  CHECK(problem.objection() == "status 0");
  const attnjit_config config{.size = sizeof config, .schedule = "kind=specialised"};
  CHECK_THAT(problem.objection(&config), says("sm_80 has no wgmma"));
  CHECK_THAT(problem.objection(nullptr, 7), says("pass is 7"));
  problem.tensors[2].dtype = ATTNJIT_F16;
  CHECK_THAT(problem.objection(), says("v is f16"));
  problem.tensors[2].dtype = 0;
  CHECK_THAT(problem.objection(), says("unknown dtype"));
  CHECK_THAT((Problem{"q", "k", "v", "o", "biass"}.objection()), says("'biass'"));
  CHECK_THAT((Problem{"q", "k", "v", "o", "k"}.objection()), says("two tensors"));
  CHECK(attnjit_forward(nullptr, nullptr, nullptr, 0, nullptr) == ATTNJIT_USAGE_ERROR);
  CHECK(attnjit_forward(problem.device, nullptr, nullptr, 4, nullptr) == ATTNJIT_USAGE_ERROR);
}

TEST_CASE("A function's tensor can't have a name that would also apply it", "[c]") {
  const auto reading = [](const char* function) {
    return attnjit_config{.size = sizeof(attnjit_config), .score_function = function};
  };
  for (const auto& [name, function] :
       {std::pair{"bias", "bias[0, 0, 0, kv]"}, {"sinks", "sinks[0, 0, 0, h]"}, {"lse", "lse[b, h, q]"}}) {
    const attnjit_config config = reading(function);
    CHECK_THAT((Problem{"q", "k", "v", "o", name}.objection(&config)),
               says(std::string("'") + name + "', but that name has a meaning"));
  }
  const attnjit_config config = reading("score + k[b, kv, h, 0]");
  CHECK(Problem{"q", "k", "v", "o"}.objection(&config) == "status 0");
  CHECK_THAT((Problem{"q", "k", "v", "o", "lse", "do", "dq", "dk", "dv"}.objection(&config, ATTNJIT_BACKWARD)),
             says("'k', but"));
}

TEST_CASE("A device can be opened with a margin", "[c]") {
  const std::int32_t margin = 1;
  const attnjit_device_options options{sizeof options, "sm_86", &margin};
  attnjit_device* device = nullptr;
  REQUIRE(attnjit_device_open_with("sim", &options, &device) == ATTNJIT_OK);
  attnjit_device_info info{.size = sizeof info};
  CHECK(attnjit_device_get_info(device, &info) == ATTNJIT_OK);
  CHECK(std::string(info.target) == "sm_86");
  CHECK(info.multiprocessors == 3);
  attnjit_device_close(device);
}

TEST_CASE("A struct may be older or newer than the library", "[c]") {
  const Problem problem{"q", "k", "v", "o"};
  struct Newer {
    attnjit_config known;
    std::int64_t later;
  } newer{{.size = sizeof newer}, 0};
  CHECK(problem.objection(&newer.known) == "status 0");
  newer.later = 1;
  CHECK_THAT(problem.objection(&newer.known), says("doesn't know"));
  const attnjit_config older{.size = offsetof(attnjit_config, window), .chunk = -1};
  CHECK(problem.objection(&older) == "status 0");
  const attnjit_config untagged{};
  CHECK_THAT(problem.objection(&untagged), says("sizeof"));

  attnjit_device_info info{.size = offsetof(attnjit_device_info, multiprocessors), .multiprocessors = -1};
  CHECK(attnjit_device_get_info(problem.device, &info) == ATTNJIT_OK);
  CHECK(std::string(info.target) == "sm_80");
  CHECK(info.multiprocessors == -1);
}

TEST_CASE("A plan runs backward in the caller's workspace", "[c]") {
  const Problem problem{"q", "k", "v", "o", "lse", "do", "dq", "dk", "dv"};
  // Unless it is deterministic, so short a pass needs no workspace.
  const attnjit_config config{.size = sizeof config, .causal = 1, .deterministic = 1};
  const attnjit_tensor* tensors = problem.tensors.data();
  REQUIRE(attnjit_forward(problem.device, &config, tensors, 5, nullptr) == ATTNJIT_OK);
  attnjit_plan* plan = nullptr;
  REQUIRE(attnjit_plan_compile(problem.device, ATTNJIT_BACKWARD, &config, tensors, 9, &plan) == ATTNJIT_OK);
  CHECK_THAT(attnjit_plan_schedule(plan), says("kind=cooperative, block_m="));
  CHECK(attnjit_plan_run(plan, tensors, 9, nullptr) == ATTNJIT_USAGE_ERROR);

  attnjit_run_options options{.size = sizeof options};
  attnjit_buffer* workspace = nullptr;
  CHECK(attnjit_plan_workspace_size(plan, tensors, 9, &options.workspace_size) == ATTNJIT_OK);
  CHECK(attnjit_allocate(problem.device, options.workspace_size, &workspace) == ATTNJIT_OK);
  options.workspace = attnjit_buffer_data(workspace);
  CHECK(attnjit_plan_run(plan, tensors, 9, &options) == ATTNJIT_OK);
  // Query n gives the first key a weight of 1 / (n + 1).
  CHECK(std::abs(problem.first(8) - 3.59774F) < 1e-4);
  attnjit_buffer_free(workspace);
  attnjit_plan_free(plan);
}

TEST_CASE("A call that was warmed compiles nothing, whatever its margin", "[c]") {
  Problem problem{"q", "k", "v", "o"};
  problem.tensors[0].dtype = problem.tensors[3].dtype = ATTNJIT_F16;
  problem.tensors[1].dtype = ATTNJIT_E5M2;
  problem.tensors[2].dtype = ATTNJIT_I8;
  CHECK_THAT(problem.objection(), says("v is i8; it must be e5m2"));
  problem.tensors[1].dtype = ATTNJIT_I8;
  const attnjit_tensor* tensors = problem.tensors.data();
  REQUIRE(attnjit_warm(problem.device, nullptr, tensors, 4, 0) == ATTNJIT_OK);
  attnjit_allow_compiling(0);
  attnjit_run_options options{.size = sizeof options, .multiprocessor_margin = 3};
  CHECK(attnjit_forward(problem.device, nullptr, tensors, 4, &options) == ATTNJIT_OK);
  attnjit_plan* plan = nullptr;
  CHECK(attnjit_plan_compile(problem.device, ATTNJIT_FORWARD, nullptr, tensors, 4, &plan) == ATTNJIT_OK);
  attnjit_allow_compiling(1);
  options.multiprocessor_margin = std::int64_t{1} << 32;
  CHECK(attnjit_plan_workspace_size_with(plan, tensors, 4, &options, &options.workspace_size) == ATTNJIT_USAGE_ERROR);
  CHECK_THAT(attnjit_last_error(), says("from 0 to 3"));
  attnjit_plan_free(plan);
}

TEST_CASE("Rows of the lowest bias get their gradient from lse_residual", "[c]") {
  Problem problem{"q", "k", "v", "o", "lse", "lse_residual", "bias", "do", "dq", "dk", "dv"};
  constexpr std::int64_t one = 1;
  float lowest = std::numeric_limits<float>::lowest();
  problem.tensors[6] = {sizeof(attnjit_tensor), "bias", &lowest, ATTNJIT_F32, 1, &one, nullptr};
  REQUIRE(attnjit_forward(problem.device, nullptr, problem.tensors.data(), 7, nullptr) == ATTNJIT_OK);
  CHECK(std::abs(problem.first(5) - std::log(20.0)) < 1e-5);
  REQUIRE(attnjit_backward(problem.device, nullptr, problem.tensors.data(), 11, nullptr) == ATTNJIT_OK);
  CHECK(std::abs(problem.first(10) - 1) < 1e-5);
}

TEST_CASE("A function's tensor that is named lse_residual is only read", "[c]") {
  const Problem problem{"q", "k", "v", "o", "lse", "lse_residual"};
  const attnjit_config config{.size = sizeof config, .score_function = "score + lse_residual[b, h, q]"};
  REQUIRE(attnjit_forward(problem.device, &config, problem.tensors.data(), 6, nullptr) == ATTNJIT_OK);
  CHECK(std::abs(problem.first(4) - 1 - std::log(20.0)) < 1e-5);
  CHECK(problem.first(5) == 1);
}

TEST_CASE("A caller with no causal flag gives an additive mask, and merges", "[c]") {
  Problem problem{"q", "k", "v", "o", "lse", "bias"};
  constexpr std::array<std::int64_t, 2> square{20, 20};
  std::array<float, 400> mask{};
  std::fill_n(mask.begin() + 2, 18, -INFINITY);
  problem.tensors[5] = {sizeof(attnjit_tensor), "bias", mask.data(), ATTNJIT_F32, 2, square.data(), nullptr};
  REQUIRE(attnjit_forward(problem.device, nullptr, problem.tensors.data(), 6, nullptr) == ATTNJIT_OK);
  CHECK(std::abs(problem.first(4) - std::log(2.0)) < 1e-5);

  const Problem halves{"o_a", "lse_a", "o_b", "lse_b", "o", "lse"};
  REQUIRE(attnjit_merge(halves.device, halves.tensors.data(), 6, nullptr) == ATTNJIT_OK);
  CHECK(std::abs(halves.first(5) - 1 - std::log(2.0)) < 1e-5);
}

TEST_CASE("Text comes in buffers, and a failure leaves none", "[c]") {
  const Problem problem{"q", "k", "v", "o"};
  attnjit_buffer* text = nullptr;
  REQUIRE(attnjit_generate("H100", ATTNJIT_FORWARD, nullptr, problem.tensors.data(), 4, "text", &text) == ATTNJIT_OK);
  CHECK_THAT(static_cast<const char*>(attnjit_buffer_data(text)), says(".target sm_90a"));
  attnjit_buffer_free(text);
  CHECK(attnjit_generate("H100", ATTNJIT_FORWARD, nullptr, problem.tensors.data(), 4, "elf", &text) ==
        ATTNJIT_USAGE_ERROR);
  CHECK(text == nullptr);
  REQUIRE(attnjit_list_devices(&text) == ATTNJIT_OK);
  CHECK_THAT(static_cast<const char*>(attnjit_buffer_data(text)), says("sim:gfx942\n"));
  attnjit_buffer_free(text);
}

}  // namespace
