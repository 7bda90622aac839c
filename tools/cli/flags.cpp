#include "cli/flags.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "cli/file_inputs.hpp"

namespace attnjit::cli {
namespace {

constexpr std::int64_t default_length = 1024;

tools::TensorLayout parse_layout(const std::string& text) {
  if (lower_case(text) == "bshd") return tools::TensorLayout::bshd;
  if (lower_case(text) == "bhsd") return tools::TensorLayout::bhsd;
  throw UsageError(fmt::format("unknown layout '{}'; use bshd or bhsd", text));
}

Schedule parse_schedule(const Flags& flags) {
  Schedule schedule{.block_m = flags.block_m,
                    .block_n = flags.block_n,
                    .block_d = flags.block_d,
                    .block_h = flags.block_h,
                    .warps = flags.warps,
                    .stages = flags.stages,
                    .splits = flags.splits};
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

// Refuses a number that float32 would turn into 0 or infinity, since that would change the flag's meaning.
float to_float32(std::string_view flag, double value) {
  if (std::abs(value) <= std::numeric_limits<float>::max() && (value == 0 || static_cast<float>(value) != 0))
    return static_cast<float>(value);
  throw UsageError(fmt::format("{} is {}; it must be a finite float32", flag, value));
}

template <class Integer>
std::optional<Integer> to_integer(std::string_view text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

Window parse_window(std::string text) {
  std::erase(text, ' ');
  const std::size_t comma = std::min(text.find(','), text.size());
  const auto left = to_integer<int>(text.substr(0, comma));
  const auto right = to_integer<int>(text.substr(std::min(comma + 1, text.size())));
  if (left && right) return {*left, *right};
  throw UsageError(fmt::format("--window is '{}'; write LEFT,RIGHT with -1 for no bound, such as 1023,0", text));
}

std::uint64_t parse_counter(std::string_view flag, const std::optional<std::string>& text, const Config& config) {
  if (text && config.dropout == 0) throw UsageError(fmt::format("{} only chooses dropout's mask; add --dropout", flag));
  if (const auto value = to_integer<std::uint64_t>(text.value_or("0"))) return *value;
  throw UsageError(fmt::format("{} is '{}'; it must be from 0 to 2^64 - 1", flag, text.value_or("")));
}

std::string function_text(std::string_view flag, const std::optional<std::string>& text) {
  if (text && text->empty()) throw UsageError(fmt::format("{} is empty; give an expression, or leave it out", flag));
  return text.value_or("");
}

Config parse_config(const Flags& flags) {
  return {.dtype = parse_dtype(flags.dtype),
          .kv_dtype = flags.kv_dtype ? std::optional(parse_dtype(*flags.kv_dtype)) : std::nullopt,
          .out_dtype = flags.out_dtype ? std::optional(parse_dtype(*flags.out_dtype)) : std::nullopt,
          .head_dim = flags.head_dim,
          .head_dim_v = flags.head_dim_v,
          .mask = {flags.causal, parse_align(flags.align), parse_window(flags.window.value_or("-1,-1")), flags.chunk,
                   flags.block_size.value_or(Mask{}.block_size), flags.index_block},
          .mask_function = function_text("--mask", flags.mask),
          .scale = flags.scale ? std::optional(to_float32("--scale", *flags.scale)) : std::nullopt,
          .softcap = to_float32("--softcap", flags.softcap),
          .score_function = function_text("--score", flags.score),
          .dropout = to_float32("--dropout", flags.dropout),
          .deterministic = flags.deterministic,
          .batch_invariant = flags.batch_invariant,
          .schedule = parse_schedule(flags)};
}

ProblemClass classify_inputs(const Problem& problem) {
  tools::Descriptions all = describe_outputs(problem.config, problem.inputs, problem.layout, problem.gradients);
  all.insert(problem.inputs.begin(), problem.inputs.end());
  const auto find = [&](std::string_view name) {
    return library_view(problem.config, name, all[std::string(name)], problem.layout);
  };
  const auto classify_apart = [&](auto tensors) {
    // All descriptions have one address, which would make a v that is as wide as k look like a view of it.
    alignas(256) static constexpr char elsewhere = 0;
    if (tensors.v.given()) tensors.v.data = &elsewhere;
    return classify(tools::with_values_in_keys(problem.config, tensors));
  };
  return problem.pass == Pass::backward ? classify_apart(tools::tensors_named<BackwardTensors>(problem.config, find))
                                        : classify_apart(tools::tensors_named<ForwardTensors>(problem.config, find));
}

// Moves the columns of q that follow the first `head_dim_v` to a tensor of their own.
void split_queries(const Config& config, tools::Descriptions& inputs) {
  const int first = config.head_dim_v.value_or(config.head_dim);
  if (first < 1 || first >= config.head_dim)
    throw UsageError("--q-rope needs a --head-dim-v that is less than --head-dim");
  const Tensor whole = inputs.at(key_of(TensorId::q));
  for (const auto& [id, columns] : {std::pair{TensorId::q, first}, {TensorId::q_rope, config.head_dim - first}}) {
    Dims shape = whole.shape;
    shape[shape.rank() - 1] = columns;
    inputs[key_of(id)] = Tensor::contiguous(nullptr, whole.dtype, shape);
  }
}

// Takes v from the inputs if it is to be a view of k, which is how the tools know that it is one.
void drop_values(Problem& problem) {
  if (problem.config.head_dim_v > problem.config.head_dim)
    throw UsageError("--values-in-keys needs the head dim of v to be at most that of k");
  problem.inputs.erase(key_of(TensorId::v));
}

void check_gradients(const Problem& problem) {
  for (const std::string& name : problem.gradients) {
    if (problem.pass != Pass::backward) throw UsageError("--gradient is for the backward pass");
    if (std::ranges::count(indexed_tensors(problem.config), name) == 0)
      throw UsageError(fmt::format("--gradient {}: no function indexes such a tensor", name));
    if (const std::string gradient = tools::gradient_name(name); problem.inputs.contains(gradient))
      throw UsageError(fmt::format("--gradient {}: the name {} is taken by an input", name, gradient));
  }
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
    : config(parse_config(flags)),
      shape{.batch = flags.batch,
            .heads = flags.heads,
            .kv_heads = flags.kv_heads.value_or(flags.heads),
            .queries = flags.queries.value_or(flags.keys.value_or(default_length)),
            .keys = flags.keys.value_or(flags.queries.value_or(default_length))},
      layout(parse_layout(flags.layout)),
      options{.seed = parse_counter("--seed", flags.seed, config),
              .offset = parse_counter("--offset", flags.offset, config)},
      gradients(flags.gradients) {
  if (flags.output) check_not_input(*flags.output, flags.files);
  if (!flags.files.empty() && file.emplace(flags.files).has(key_of(TensorId::dout))) pass = Pass::backward;
  if (flags.pass) pass = parse_pass(*flags.pass);
  if (file) take_from_file(*file, *this);
  check_shape(shape);
  if (!file) inputs = describe_inputs(config, shape, pass, layout);
  if (flags.q_rope) split_queries(config, inputs);
  if (flags.values_in_keys) drop_values(*this);
  check_gradients(*this);
  if (flags.block_size && !inputs.contains(key_of(TensorId::block_mask)))
    throw UsageError("--block-size is that of a file's block_mask, and there is none");
  problem_class = classify_inputs(*this);
  if (flags.values_in_keys && pass == Pass::backward && !problem_class.joined_gradients)
    throw UsageError(
        "in backward, --values-in-keys needs a v of over 384 columns, and key_indices or a head dim over 512");
  problem_class.strides = parse_strides(flags.strides);
}

tools::HostTensors Problem::read_inputs() const {
  tools::HostTensors result;
  if (!file) return result;
  for (const auto& [name, like] : inputs) result[name] = file->read(name);
  for (const std::string& name : file->names()) {
    if (!inputs.contains(name))
      fmt::print(stderr, "attnjit: tensor '{}' is no input of this pass, and is not used\n", name);
  }
  return result;
}

tools::HostTensors Problem::random_inputs() const {
  tools::HostTensors result;
  for (const auto& [name, like] : inputs) {
    const tools::TensorInfo* row = tools::built_in(config, name);
    // Forward's outputs would not suit the random inputs, so they are left for forward to compute again.
    if (row != nullptr && row->role_in(Job::forward).access == Access::write) continue;
    const bool random =
        !file || (row != nullptr && (row->is_matrix() || row->role_in(Job::forward).presence != Presence::extra));
    result[name] = random ? tools::HostTensor::random(like.dtype, like.shape, result.size()) : file->read(name);
  }
  return result;
}

Device open_device(const Flags& flags) {
  DeviceOptions options{.multiprocessors = flags.multiprocessors, .multiprocessor_margin = flags.multiprocessor_margin};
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

void check_not_input(const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    if (std::error_code absent; std::filesystem::equivalent(input, output, absent))
      throw UsageError(fmt::format("-o {} would overwrite the input; choose another name", output));
  }
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

}  // namespace attnjit::cli
