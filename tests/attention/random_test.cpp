// Random combinations of features, shapes and schedules, each drawn from its number alone.
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include <fmt/core.h>

#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "support/log.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;

class Draw {
 public:
  Draw(int number, ScheduleKind kind, bool chooses_keys)
      : generator_(number),
        specialised_(kind != ScheduleKind::cooperative),
        latent_(kind == ScheduleKind::latent),
        chooses_keys_(chooses_keys) {
    draw_config();
    if (latent_) {
      draw_latent();
    } else {
      draw_general();
    }
    if (chooses_keys) draw_lists();
    if (chooses_keys && !specialised_ && !inputs.contains("do") && size_of(config.dtype) == 2) draw_composite_keys();
  }

  Config config;
  tools::HostTensors inputs;
  RunOptions options;
  tools::Gradients gradients;

 private:
  void draw_general() {
    draw_tensors();
    if (one_in(2)) draw_schedule();
    if (one_in(3)) draw_functions();
    if (!inputs.contains("do") && config.dtype != DType::f32) draw_serving();
    draw_for_engines();
    if (!inputs.contains("do") && one_in(2)) draw_dealing();
  }

  // Turns the call into one whose queries choose their keys. Some entries of each list name no key.
  void draw_lists() {
    config.dropout = 0;
    for (const char* name : {"seed", "offset"}) inputs.erase(name);
    config.schedule.block_h.reset();
    config.schedule.switches.clear();
    config.mask.index_block = pick({1, 1, 3, 16, 48, 64});
    const Dims q = inputs.at("q").shape;
    const ConstTensor k = inputs.at("k").view();
    const std::int64_t heads = one_in(2) ? 1 : tools::length(k, 2);
    const std::int64_t entries = 1 + up_to(150 / config.mask.index_block);
    HostTensor& lists = inputs["key_indices"] = HostTensor(
        pick({DType::i32, DType::i64}), q.rank() == 3 ? Dims{q[0], heads, entries} : Dims{q[0], q[1], heads, entries});
    std::vector<float> choices(std::max(tools::length(k, 1) / config.mask.index_block, entries) + 4);
    std::iota(choices.begin(), choices.end(), -2.0F);
    for (std::int64_t n = 0; n < lists.size(); ++n) {
      if (n % entries == 0) std::ranges::shuffle(choices, generator_);
      lists.set(n, choices[n % entries]);
    }
  }

  template <class Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return choices.begin()[generator_() % choices.size()];
  }
  bool one_in(int count) { return generator_() % count == 0; }
  int up_to(std::int64_t most) { return static_cast<int>(generator_() % (most + 1)); }

  int head_dim() {
    if (one_in(2)) return pick({64, 128});
    const int any = 1 + up_to(pick({63, 255, 255, 511}));
    return specialised_ || one_in(2) ? (any + 7) / 8 * 8 : any;
  }

  void draw_config() {
    config.dtype = !specialised_ && one_in(4) ? DType::f32 : pick({DType::f16, DType::bf16});
    config.head_dim = head_dim();
    if (one_in(4)) config.head_dim_v = head_dim();
    config.mask = {.causal = one_in(2), .align = one_in(4) ? Align::top_left : Align::bottom_right};
    if (one_in(3)) config.mask.window = {pick({-1, 0, 17, 140, 1 << 30}), pick({-1, 0, 9, 70})};
    if (one_in(6)) config.mask.chunk = pick({7, 64, 100});
    if (one_in(4)) config.softcap = pick({1.5F, 30.0F});
    if (one_in(4)) config.dropout = pick({0.1F, 0.5F});
    config.deterministic = one_in(4);
    options = {.seed = generator_(), .offset = generator_()};
  }

  void draw_tensors() {
    const int kv_heads = 1 + up_to(1);
    // A bias needs rows of a multiple of 8 keys for TMA.
    const auto length = [&] { return one_in(8) ? up_to(3) : up_to(280) & pick({-1, -8}); };
    tools::Shape shape{1 + up_to(2), kv_heads * (1 + up_to(2)), kv_heads, length(), length()};
    if (latent_ || chooses_keys_) shape.queries /= 8;
    if (chooses_keys_ && one_in(4)) shape.heads = kv_heads * pick({9, 20, 70});
    const bool lacks_backward = latent_ ? one_in(2) : chooses_keys_ && specialised_;
    inputs = random_inputs(config, shape, lacks_backward || one_in(4) ? Pass::forward : Pass::backward);
    const std::int64_t queries =
        shape.queries * (draw_packing("cu_seqlens_q", shape.batch, shape.queries) ? shape.batch : 1);
    const std::int64_t keys = shape.keys * (draw_packing("cu_seqlens_k", shape.batch, shape.keys) ? shape.batch : 1);
    if (one_in(5)) inputs["seqlens_k"] = tensor_of(pick({DType::i32, DType::i64}), numbers(shape.batch, keys));
    draw_extras(shape, queries, keys);
  }

  void draw_extras(const tools::Shape& shape, std::int64_t queries, std::int64_t keys) {
    const auto broadcast = [&](DType dtype, bool may) {
      Dims dims{shape.batch, shape.heads, queries, keys};
      for (int axis = 0; axis < 4; ++axis) dims[axis] = may && one_in(axis == 3 ? 10 : 3) ? 1 : dims[axis];
      return HostTensor::random(dtype, dims, generator_());
    };
    if (one_in(3)) inputs["bias"] = broadcast(one_in(3) ? DType::f32 : config.dtype, !config.deterministic);
    if (one_in(6)) inputs["mask"] = mask_of(broadcast(DType::f32, true));
    if (one_in(5)) inputs["alibi_slopes"] = slopes(one_in(2) ? Dims{shape.heads} : Dims{shape.batch, shape.heads});
    if (one_in(4)) inputs["sinks"] = HostTensor::random(DType::f32, {shape.heads}, generator_());
    if (one_in(6))
      inputs["scale"] = tensor_of(DType::f32, {pick({-1.0F, 0.5F}) / std::sqrt(static_cast<float>(config.head_dim))});
    if (config.dropout > 0 && one_in(2)) inputs[pick({"seed", "offset"})] = tensor_of(DType::i64, {-12345});
    const Dims rows =
        inputs.contains("cu_seqlens_q") ? Dims{shape.heads, queries} : Dims{shape.batch, shape.heads, queries};
    if (inputs.contains("do") && one_in(5)) inputs["dlse"] = HostTensor::random(DType::f32, rows, generator_());
    if (one_in(4)) inputs["query_sinks"] = HostTensor::random(DType::f32, rows, generator_());
  }

  std::vector<float> numbers(std::int64_t count, std::int64_t most) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(one_in(4) ? most : up_to(most));
    return values;
  }

  bool draw_packing(const std::string& name, std::int64_t batch, std::int64_t rows) {
    if (!(inputs.contains("cu_seqlens_q") ? !one_in(4) : one_in(name.ends_with('q') ? 3 : 10))) return false;
    std::vector<float> boundaries = numbers(batch + 1, batch * rows);
    std::ranges::sort(boundaries);
    if (!one_in(4)) boundaries[0] = 0;
    pack(inputs, name, boundaries);
    return true;
  }

  static HostTensor mask_of(const HostTensor& noise) {
    HostTensor mask(DType::boolean, noise.shape);
    for (std::int64_t n = 0; n < mask.size(); ++n) mask.set(n, noise.get(n) > -0.5F ? 1 : 0);
    return mask;
  }

  HostTensor slopes(const Dims& shape) {
    HostTensor result(DType::f32, shape);
    for (std::int64_t n = 0; n < result.size(); ++n) result.set(n, pick({0.05F, 0.01F, -0.002F}));
    return result;
  }

  void draw_functions() {
    config.mask_function =
        pick({"", "kv <= q || kv < 40", "(q - kv) % 3 == 0 && kv / 64 != 1", "abs(q - kv) < 30 * (h + b)",
              "doc[q] == doc[kv]", "kv < 4 || q - kv < 70", "kv < doc[b * 100] * 50"});
    config.score_function = pick({"", "score * sigmoid(score) + 0.01 * kv", "score + table[h, min(abs(q - kv), 31)]",
                                  "score * tanh(table[b, kv]) + log(1 + abs(q))"});
    std::vector<float> documents = numbers(300, 4);
    std::ranges::sort(documents);
    if (config.mask_function.find("doc") != std::string::npos)
      inputs["doc"] = tensor_of(pick({DType::i32, DType::i64}), documents);
    if (config.score_function.find("table") == std::string::npos) return;
    inputs["table"] = HostTensor::random(pick({DType::f32, config.dtype}), {2, 32}, generator_());
    if (!config.deterministic && one_in(2)) gradients = {"table"};
  }

  void draw_serving() {
    if (!specialised_ && one_in(3)) config.schedule.block_h = pick({2, 4});
    if (one_in(4)) config.schedule.splits = 0;
    const bool suits_tma = config.head_dim % 16 == 0 && config.head_dim_v.value_or(0) % 16 == 0;
    if (one_in(2) || (specialised_ && !suits_tma)) return;
    const DType fp8 = specialised_ ? DType::e4m3 : pick({DType::e4m3, DType::e4m3fnuz});
    config.kv_dtype = fp8;
    if (specialised_ || one_in(2)) config.dtype = fp8;
    for (const std::string name : {"q", "k", "v"}) {
      inputs[name] = HostTensor::random(name == "q" ? config.dtype : fp8, inputs[name].shape, generator_());
      if (one_in(2)) inputs[name + "_descale"] = tensor_of(DType::f32, {pick({0.5F, 1.25F, -1.0F})});
    }
    if (inputs.contains("bias")) inputs["bias"] = HostTensor::random(DType::f32, inputs["bias"].shape, generator_());
  }

  void draw_for_engines() {
    const ConstTensor q = inputs.at("q").view();
    const ConstTensor k = inputs.at("k").view();
    const std::int64_t batch = inputs.contains("cu_seqlens_q") ? inputs.at("cu_seqlens_q").size() - 1 : q.shape[0];
    const auto lengths = [&](std::int64_t most) {
      return tensor_of(pick({DType::i32, DType::i64}), numbers(batch, most));
    };
    if (one_in(4)) inputs["seqlens_q"] = lengths(tools::length(q, 1));
    if (one_in(4)) options.multiprocessor_margin = 1 + up_to(2);
    if (inputs.contains("do")) return;
    if (one_in(3)) inputs["leftpad_k"] = lengths(tools::length(k, 1) / 2);
    const bool widens = size_of(config.dtype) == 2 && config.kv_dtype && one_in(2);
    if (widens) config.kv_dtype = pick({DType::e5m2, DType::i8});
    for (const std::string name : {"k", "v"}) {
      if (widens)
        inputs[name] = HostTensor::random(config.kv_dtype.value_or(config.dtype), inputs[name].shape, generator_());
      const Dims tokens(std::span(k.shape.begin(), k.shape.end() - 1));
      if (one_in(3)) inputs[name + "_token_descale"] = HostTensor::random(DType::f32, tokens, generator_());
    }
  }

  HostTensor random_like_keys(DType dtype, int columns) {
    Dims shape = inputs.at("k").shape;
    shape[shape.rank() - 1] = columns;
    return HostTensor::random(dtype, shape, generator_());
  }

  void draw_composite_keys() {
    const bool has_rope = config.head_dim > 64 && !one_in(4);
    const int columns = has_rope ? (config.head_dim - 1) / 64 * 64 : config.head_dim;
    const DType stored = pick({config.dtype, DType::e4m3, DType::e4m3, DType::i8});
    config.head_dim_v = columns;
    config.kv_dtype = stored;
    for (const char* name : {"k", "v"}) inputs[name] = random_like_keys(stored, columns);
    if (has_rope) inputs["k_rope"] = random_like_keys(config.dtype, config.head_dim - columns);
    if (is_quantised(stored) && !one_in(4))
      inputs["kv_group_descale"] = random_like_keys(DType::f32, (columns + 127) / 128);
  }

  // The tools take a view of k for a v that the inputs lack.
  void draw_latent() {
    config.head_dim = pick({576, 576, 528});
    config.head_dim_v = pick({512, 512, 448});
    draw_tensors();
    if (one_in(3)) draw_functions();
    draw_for_engines();
    inputs.erase("v");
    gradients.clear();
    if (inputs.contains("do")) return draw_joined_gradients();
    config.schedule.block_m = pick({64, 128});
    config.schedule.block_h = pick({0, 0, 1, 4});
    config.schedule.splits = pick({0, 0, 1, 3});
    if (one_in(2)) draw_scaled_cache();
  }

  void draw_joined_gradients() {
    config.dropout = 0;
    for (const char* name : {"seed", "offset", "bias"}) inputs.erase(name);
  }

  void draw_scaled_cache() {
    config.head_dim_v = 512;
    config.kv_dtype = pick({DType::e4m3, DType::e4m3, DType::e5m2, DType::i8});
    config.schedule.block_m.reset();
    inputs["kv_group_descale"] = random_like_keys(DType::f32, 4);
    inputs["k_rope"] = random_like_keys(config.dtype, config.head_dim - 512);
    inputs["k"] = random_like_keys(*config.kv_dtype, 512);
  }

  void draw_schedule() {
    Schedule& schedule = config.schedule;
    if (one_in(2)) schedule.block_m = pick({16, 32, 64, 64, 128, 192});
    if (one_in(2)) schedule.block_n = pick({16, 48, 64, 64, 128});
    if (one_in(3)) schedule.warps = pick({2, 4, 4, 8});
    if (one_in(3)) schedule.stages = pick({1, 2, 3});
    if (one_in(5)) schedule.block_d = 64;
    if (!inputs.contains("do")) schedule.splits = pick({1, 3});
    if (inputs.contains("do") && one_in(2)) schedule.switches[pick({"split", "paired-warps"})] = one_in(2);
  }

  void draw_dealing() {
    Schedule& schedule = config.schedule;
    if (config.dropout == 0 && one_in(2)) schedule.block_h = pick({0, 0, 4});
    config.batch_invariant = config.dropout == 0 && one_in(4);
    if (one_in(2)) return;
    schedule.splits = 0;
    schedule.switches["work-items"] = true;
  }

  std::mt19937_64 generator_;
  bool specialised_;
  bool latent_;
  bool chooses_keys_;
};

std::string what_is_wrong(const Backend& backend, const Draw& draw) {
  const Config config = backend.configure(draw.config);
  const tools::Workload workload(backend.device, config, draw.inputs, tools::TensorLayout::bshd, draw.options,
                                 draw.gradients);
  workload.launch();
  std::string wrong;
  for (const tools::Deviation& each : workload.check()) {
    if (!each.acceptable()) wrong += fmt::format("{} is off by {:.3g}; ", each.name, each.error);
  }
  if (wrong.empty()) return wrong;
  const bool backward = draw.inputs.contains("do");
  const ProblemClass problem = backward ? classify(workload.backward_tensors()) : classify(workload.forward_tensors());
  const std::string code =
      generate(config, backward ? Pass::backward : Pass::forward, backend.device.info().target, problem).ir();
  return wrong + code.substr(0, code.find('\n'));
}

// A schedule that is refused is left open instead. Gives nothing for floats that are too wide for the target.
std::optional<std::string> try_draw(const Backend& backend, Draw draw) try {
  return what_is_wrong(backend, draw);
} catch (const UsageError& error) {
  if (std::exchange(draw.config.schedule, {}) != Schedule{}) return try_draw(backend, draw);
  const bool too_wide =
      draw.config.dtype == DType::f32 && std::max(draw.config.head_dim, draw.config.head_dim_v.value_or(0)) > 256;
  return too_wide ? std::nullopt : std::optional(error.what());
} catch (const std::exception& error) {
  return error.what();
}

void check_draws(const Backend& backend, bool chooses_keys = false) {
  const bool many = !backend.device.info().simulated || environment_flag("ATTNJIT_TEST_EXHAUSTIVE");
  const int count = many ? 200 : 20;
  std::vector<std::optional<std::string>> outcomes(count);
  std::atomic<int> next = 0;
  {
    std::vector<std::jthread> threads(std::thread::hardware_concurrency());
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int number = next++; number < count; number = next++)
          outcomes[number] = try_draw(backend, {number, backend.kind, chooses_keys});
      });
    }
  }
  for (int number = 0; number < count; ++number) {
    INFO(backend.device.info().name << ' ' << name(backend.kind) << " draw " << number);
    CHECK_THAT(outcomes[number].value_or("") + ".", Catch::Matchers::Equals("."));
  }
  const auto ran = std::ranges::count_if(outcomes, [](const auto& outcome) { return outcome.has_value(); });
  fmt::print("{} {}: {} of {} draws ran; the rest were refused\n", backend.device.info().name, name(backend.kind), ran,
             count);
  CHECK(ran >= count * 9 / 10);
}

}  // namespace

BACKEND_TEST(combinations, "Random combinations of features, shapes and schedules are right", "[random]") {
  check_draws(backend);
}

SCHEDULE_TEST(latent, latent_combinations, "Random combinations are right on the latent schedule", "[random]") {
  check_draws(backend);
}

BACKEND_TEST(chosen_combinations, "Random combinations are right with chosen keys", "[chosen]") {
  check_draws(backend, true);
}

SCHEDULE_TEST(latent, chosen_latent, "Random combinations are right with chosen latent keys", "[chosen]") {
  check_draws(backend, true);
}

}  // namespace attnjit::test
