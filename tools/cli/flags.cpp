#include "cli/flags.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <limits>

#include <fmt/core.h>

namespace attnjit::cli {
namespace {

constexpr std::int64_t default_length = 1024;

// Attention libraries give these names a meaning, so to pass over one would give a wrong result in silence.
constexpr auto unsupported_tensors =
    std::to_array<std::string_view>({"cu_seqlens_q", "cu_seqlens_k", "seqlens_k", "page_table", "bias", "mask",
                                     "alibi_slopes", "sinks", "q_descale", "k_descale", "v_descale"});

tools::AxisOrder parse_order(const std::string& text) {
  if (lower_case(text) == "bshd") return tools::AxisOrder::bshd;
  if (lower_case(text) == "bhsd") return tools::AxisOrder::bhsd;
  throw UsageError(fmt::format("unknown layout '{}'; use bshd or bhsd", text));
}

Schedule parse_schedule(const Flags& flags) {
  Schedule schedule{.block_m = flags.block_m, .block_n = flags.block_n, .warps = flags.warps, .stages = flags.stages};
  if (flags.schedule) schedule.kind = parse_schedule_kind(*flags.schedule);
  for (const std::string& typed : flags.switches) {
    const std::string text = lower_case(typed);
    if (!text.ends_with("=on") && !text.ends_with("=off")) {
      throw UsageError(fmt::format("--switch {}: write NAME=on or NAME=off; `attnjit explain` lists the names", typed));
    }
    schedule.switches[text.substr(0, text.rfind('='))] = text.ends_with("=on");
  }
  return schedule;
}

std::optional<float> parse_scale(std::optional<double> scale) {
  if (scale && !(std::abs(*scale) <= std::numeric_limits<float>::max())) {
    throw UsageError(fmt::format("--scale is {}; it must be a finite float32", *scale));
  }
  return scale;
}

Dims attention_shape(const tools::SafetensorsFile& file, const std::string& name, tools::AxisOrder order) {
  const Dims shape = file.describe(name).shape;
  if (shape.rank() == 4) return reorder(shape, order);
  throw UsageError(
      fmt::format("{} has shape {}; it needs 4 axes, in the order that --layout gives", name, tools::to_string(shape)));
}

void take_from_file(const tools::SafetensorsFile& file, Problem& problem) {
  for (const std::string_view name : unsupported_tensors) {
    if (!file.has(std::string(name))) continue;
    throw UsageError(
        fmt::format("the file holds '{}', which attnjit {} can't apply; remove it to run without", name, version()));
  }
  if (file.has("dlse") && !file.has("do"))
    throw UsageError("the file holds dlse but no do; add do, as zeros if need be");
  if (file.has("do")) problem.pass = Pass::backward;
  const Dims q = attention_shape(file, "q", problem.order);
  const Dims k = attention_shape(file, "k", problem.order);
  problem.config.dtype = file.describe("q").dtype;
  problem.config.head_dim = static_cast<int>(std::min<std::int64_t>(q[3], std::numeric_limits<int>::max()));
  problem.shape = {.batch = q[0], .heads = q[2], .kv_heads = k[2], .queries = q[1], .keys = k[1]};
}

void check_shape(const tools::Shape& shape) {
  if (std::min({shape.batch, shape.heads, shape.kv_heads, shape.queries, shape.keys}) < 0) {
    throw UsageError("--batch, --heads, --kv-heads, --queries and --keys can't be negative");
  }
  if (shape.heads > 0 && (shape.kv_heads == 0 || shape.heads % shape.kv_heads != 0)) {
    throw UsageError(
        fmt::format("there are {} heads and {} KV heads; the KV heads must divide the heads. If those are "
                    "lengths, see --layout",
                    shape.heads, shape.kv_heads));
  }
}

}  // namespace

Problem::Problem(const Flags& flags)
    : config{.dtype = parse_dtype(flags.dtype),
             .head_dim = flags.head_dim,
             .mask = {.causal = flags.causal, .align = parse_align(flags.align)},
             .scale = parse_scale(flags.scale),
             .deterministic = flags.deterministic,
             .schedule = parse_schedule(flags)},
      shape{.batch = flags.batch,
            .heads = flags.heads,
            .kv_heads = flags.kv_heads.value_or(flags.heads),
            .queries = flags.queries.value_or(flags.keys.value_or(default_length)),
            .keys = flags.keys.value_or(flags.queries.value_or(default_length))},
      order(parse_order(flags.layout)) {
  if (flags.file) take_from_file(file.emplace(*flags.file), *this);
  if (flags.pass) pass = parse_pass(*flags.pass);
  check_shape(shape);
  const auto dense = [&](std::int64_t rows, std::int64_t heads) {
    return ConstTensor::contiguous(nullptr, config.dtype, {shape.batch, rows, heads, config.head_dim});
  };
  problem_class =
      classify(ForwardTensors{.q = dense(shape.queries, shape.heads), .k = dense(shape.keys, shape.kv_heads)});
  problem_class.strides = parse_strides(flags.strides);
}

tools::HostTensors Problem::random_inputs() const {
  tools::HostTensors inputs = tools::random_inputs(config, shape, pass, order);
  if (pass == Pass::backward && file && file->has("dlse")) {
    inputs["dlse"] = tools::HostTensor::random(DType::f32, {shape.batch, shape.heads, shape.queries}, 5);
  }
  return inputs;
}

Device open_device(const Flags& flags) {
  DeviceOptions options{.multiprocessors = flags.multiprocessors};
  if (flags.target) options.target = Target::parse(*flags.target);
  const Device device = Device::open(flags.device.value_or(""), options);
  if (!flags.device && device.info().simulated) {
    fmt::print(stderr, "attnjit: no GPU found; using the simulator, {}\n", device.info().name);
  }
  return device;
}

Target choose_target(const Flags& flags) {
  if (flags.device) return open_device(flags).info().target;
  return flags.target ? Target::parse(*flags.target) : Device::open().info().target;
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

}  // namespace attnjit::cli
