#include "call/request.hpp"

#include <bit>
#include <cmath>

#include "attention/scores/user_functions.hpp"
#include "attnjit/host_function.hpp"
#include "expr/tokens.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"

namespace attnjit::detail {
namespace {

constexpr int max_head_dim = 512;
constexpr int latent_head_dim = 576;

// Tiles that are cut into slices need whole slabs in each.
int padded(int head_dim) { return std::min(round_up(head_dim, head_dim <= 256 ? 32 : 128), latent_head_dim); }

// It and its inverse can be multiplied with a score.
bool is_ordinary(float factor) { return factor >= 0x1p-60F && factor <= 0x1p60F; }

void check_types(const Config& config, Pass pass) {
  const bool forward = pass == Pass::forward;
  if (!is_floating(config.dtype) || (is_fp8(config.dtype) && !forward))
    refuse("dtype is {}; attention takes f16, bf16 or f32, and in forward e4m3 or e4m3fnuz", name(config.dtype));
  if (const DType kv = config.kv_dtype.value_or(config.dtype);
      kv != config.dtype && (!forward || !is_fp8(kv) || size_of(config.dtype) != 2))
    refuse("kv_dtype is {}; it must be {}, or in forward an fp8 under 16-bit queries", name(kv), name(config.dtype));
  const DType natural = natural_output(config.dtype);
  if (const DType out = config.out_dtype.value_or(natural); out != natural && (out != DType::f32 || !forward))
    refuse("out_dtype is {}; it must be {}, or in forward f32", name(out), name(natural));
}

void check_invariance(const Config& config, Pass pass) {
  if (!config.batch_invariant) return;
  if (pass != Pass::forward) refuse("batch_invariant is for forward; for backward, see deterministic");
  if (config.schedule.splits == 0)
    refuse("splits of 0 follow the size of the batch; with batch_invariant, give a number");
  if (config.dropout != 0)
    refuse("dropout's mask depends on a sequence's place in the batch, so it can't be batch_invariant");
}

void check_numbers(const Config& config, Pass pass) {
  const auto check_head_dim = [](const char* field, int value, int most) {
    if (value < 1 || value > most) refuse("{} is {}; it must be from 1 to {}", field, value, most);
  };
  const bool forward = pass == Pass::forward;
  check_head_dim("head_dim", config.head_dim, forward && config.head_dim_v ? latent_head_dim : max_head_dim);
  check_head_dim("head_dim_v", config.head_dim_v.value_or(1), max_head_dim);

  const auto [left, right] = config.mask.window;
  if (left < -1 || right < -1)
    refuse("the window is {},{}; each side must be 0 or more, or -1 for no bound", left, right);
  if (config.mask.chunk < 0) refuse("chunk is {}; it must be positive, or 0 for none", config.mask.chunk);
  if (config.mask.block_size < 1) refuse("the mask's block_size is {}; it must be positive", config.mask.block_size);
  if (!std::isfinite(scale_of(config))) refuse("scale is {}; it must be a finite float32", scale_of(config));
  if (config.softcap != 0 && !is_ordinary(config.softcap))
    refuse("softcap is {}; it must be from 2^-60 to 2^60, or 0 for none", config.softcap);
  if (std::isnan(config.dropout) || config.dropout < 0 || config.dropout >= 1)
    refuse("dropout is {}; it must be at least 0 and under 1", config.dropout);
}

void check_extras(const Config& config, const attention::Variant& variant) {
  if (variant.has("scale") && config.scale)
    refuse("there is a scale both in the configuration and in a tensor; give one");
  if (variant.has("page_table") && variant.pass == Pass::backward)
    refuse("backward takes no page_table; gather the keys and values first");
  for (const char* tensor : {"q_descale", "k_descale", "v_descale"}) {
    if (variant.has(tensor) && variant.pass == Pass::backward) refuse("backward takes no {}", tensor);
  }
  if (variant.has("page_table") && variant.has("cu_seqlens_k"))
    refuse("keys can't be both paged and packed; with a page_table, give seqlens_k");
  for (const std::string input : {"bias", "sinks"}) {
    if (variant.has("d" + input) && !variant.has(input)) refuse("d{0} is given, but there is no {0}", input);
  }
  for (const char* tensor : {"seed", "offset"}) {
    if (variant.has(tensor) && !variant.dropout) refuse("a tensor gives the {}, but dropout is 0", tensor);
  }
}

void add_indexed(attention::Variant& variant) {
  check_indexed_count(variant.indexed.size());
  std::size_t index = 0;
  for (const auto& [name, tensor] : variant.indexed) {
    const std::string alias = attention::Variant::indexed_name(index++);
    variant.tensors[alias] = {tensor.dtype};
    if (tensor.has_gradient) variant.tensors["d" + alias] = {tensor.dtype};
  }
}

}  // namespace

Request::Request(const Config& config, Pass pass, const ProblemClass& problem) : pass(pass), schedule(config.schedule) {
  check_types(config, pass);
  check_invariance(config, pass);
  if (!config.batch_invariant) length = problem.length;
  if (!config.batch_invariant && pass == Pass::forward) decode = problem.decode;
  short_sequences = pass == Pass::backward && problem.short_sequences;
  if (decode != Decode{} && (!std::has_single_bit<unsigned>(decode.heads) || decode.heads > decode.rows ||
                             (decode.rows != 16 && decode.rows != 64)))
    refuse("the problem's class has {} heads in {} rows for decode; use classify(tensors)", decode.heads, decode.rows);
  check_numbers(config, pass);
  const int head_dim_v = config.head_dim_v.value_or(config.head_dim);
  const int widest = std::max(config.head_dim, head_dim_v);
  variant = {.pass = pass,
             .dtype = config.dtype,
             .kv_dtype = config.kv_dtype.value_or(config.dtype),
             .out_dtype = config.out_dtype.value_or(natural_output(config.dtype)),
             .head_dim = config.head_dim,
             .head_dim_v = head_dim_v,
             .key_width = padded(pass == Pass::forward ? config.head_dim : widest),
             .value_width = padded(pass == Pass::forward ? head_dim_v : widest),
             .align = config.mask.align,
             .causal = config.mask.causal,
             .window_left = config.mask.window.left >= 0,
             .window_right = config.mask.window.right >= 0,
             .chunk = config.mask.chunk > 0,
             .softcap = config.softcap != 0,
             .dropout = config.dropout != 0,
             .ordinary_scale = is_ordinary(scale_of(config)) && !problem.tensors.contains("scale"),
             .deterministic = config.deterministic && pass == Pass::backward,
             .batch_invariant = config.batch_invariant,
             .score_function = config.score_function,
             .mask_function = config.mask_function,
             .strides = problem.strides,
             .tensors = problem.tensors,
             .indexed = problem.indexed};
  add_indexed(variant);
  if (!variant.tensors.empty()) check_extras(config, variant);
}

void check_indexed_count(std::size_t count) {
  if (count > attention::Variant::max_indexed)
    refuse("the functions are given {} tensors; they can have at most {}", count, attention::Variant::max_indexed);
}

void Request::read_functions() {
  variant.traits = attention::traits_of(variant);
  const std::vector<std::string> read =
      indexed_tensors({.mask_function = variant.mask_function, .score_function = variant.score_function});
  for (const auto& [tensor, kind] : variant.indexed) {
    if (std::ranges::count(read, tensor) == 0)
      refuse("the tensor '{}' is given, but no function indexes it", expr::printable(tensor));
    if (!kind.has_gradient) continue;
    if (!is_floating(kind.dtype)) refuse("{} is {}, so it has no gradient", tensor, name(kind.dtype));
    if (variant.deterministic)
      refuse("the gradient of {} is added up with atomics, so it can't be deterministic", tensor);
  }
}

float scale_of(const Config& config) {
  return config.scale.value_or(static_cast<float>(1 / std::sqrt(config.head_dim)));
}

std::string stored_name(const Request& request) {
  constexpr std::array jobs{"", "block-mask", "merge", "append"};
  const attention::Variant& variant = request.variant;
  std::string text(request.job == Job::attention ? name(request.pass) : jobs.at(static_cast<int>(request.job)));
  if (request.job <= Job::block_mask) text += fmt::format(" {} head_dim={}", name(variant.q_dtype), variant.head_dim);
  text += describe_features(variant);
  if (request.length == Length::short_rows) text += " short-rows";
  if (const Decode& decode = request.decode; decode != Decode{})
    text += fmt::format(" decode={}/{}{}", decode.heads, decode.rows, decode.few_keys ? ",few-keys" : "");
  for (const auto& [tensor, kind] : variant.indexed) text += fmt::format(" {}[{}]", tensor, kind.rank);
  if (!variant.score_function.empty()) text += fmt::format(" score={{{}}}", variant.score_function);
  if (!variant.mask_function.empty()) text += fmt::format(" mask={{{}}}", variant.mask_function);
  return text;
}

std::string describe_features(const attention::Variant& variant) {
  std::string text;
  if (variant.kv_dtype != variant.q_dtype) text += fmt::format(" kv={}", name(variant.kv_dtype));
  if (variant.head_dim_v != variant.head_dim) text += fmt::format(" head_dim_v={}", variant.head_dim_v);
  for (const auto& [on, word] : {std::pair{variant.causal, "causal"},
                                 {variant.window_left, "window-left"},
                                 {variant.window_right, "window-right"},
                                 {variant.chunk, "chunk"},
                                 {variant.align == Align::top_left, "top-left"},
                                 {variant.softcap, "softcap"},
                                 {variant.dropout, "dropout"},
                                 {variant.out_dtype != natural_output(variant.q_dtype), "f32-output"},
                                 {!variant.score_function.empty(), "score-function"},
                                 {!variant.mask_function.empty(), "mask-function"},
                                 {variant.deterministic, "deterministic"},
                                 {variant.batch_invariant, "batch-invariant"},
                                 {variant.interleaved, "interleaved"},
                                 {!variant.ordinary_scale, "any-scale"},
                                 {variant.strides == Strides::any, "any-strides"}}) {
    if (on) text.append(" ").append(word);
  }
  for (const auto& [tensor, kind] : variant.tensors) {
    text += fmt::format(" {}={}{}{}", tensor, name(kind.dtype), kind.strides == Strides::aligned ? ",aligned" : "",
                        kind.one_row ? ",one-row" : "");
  }
  return text;
}

}  // namespace attnjit::detail
