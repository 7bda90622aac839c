#include "call/stored_name.hpp"

#include <array>
#include <utility>

#include <fmt/format.h>

namespace attnjit::detail {
namespace {

// Stored names list the tensors alphabetically, with those of the functions among the others.
std::map<std::string_view, TensorClass> classes_by_name(const attention::Variant& variant) {
  std::map<std::string_view, TensorClass> classes;
  for (const auto& [id, kind] : variant.tensors) classes[name_of(id)] = kind;
  attention::FunctionTensor tensor;
  for (const auto& [name, kind] : variant.indexed) {
    classes[name_of(tensor)] = {kind.dtype};
    if (kind.has_gradient) classes[name_of(gradient_of(tensor))] = {kind.dtype};
    ++tensor.index;
  }
  return classes;
}

}  // namespace

std::string stored_name(const Request& request) {
  constexpr std::array jobs{"forward", "backward", "block-mask", "merge", "append"};
  const attention::Variant& variant = request.variant;
  std::string text(jobs.at(static_cast<int>(variant.job)));
  if (variant.has_configuration()) text += fmt::format(" {} head_dim={}", name(variant.q_dtype), variant.head_dim);
  text += describe_features(variant);
  if (request.large_groups) text += " large-groups";
  if (request.length == Length::short_rows) text += " short-rows";
  if (request.few_queries) text += " few-queries";
  if (const Decode& decode = request.decode; decode != Decode{})
    text += fmt::format(" decode={}/{}{}", decode.heads, decode.rows, decode.few_keys ? ",few-keys" : "");
  for (const auto& [tensor, kind] : variant.indexed) text += fmt::format(" {}[{}]", tensor, kind.rank);
  if (!variant.score_function.empty()) text += fmt::format(" score={{{}}}", variant.score_function);
  if (!variant.mask_function.empty()) text += fmt::format(" mask={{{}}}", variant.mask_function);
  return text;
}

std::vector<Request> serving_requests(Request request) {
  std::vector<Request> all{request};
  for (bool* fact :
       {&request.variant.large_pool, &request.large_groups, &request.variant.values_in_keys, &request.few_queries}) {
    if (std::exchange(*fact, false)) all.push_back(request);
  }
  return all;
}

std::string describe_features(const attention::Variant& variant) {
  std::string text;
  if (variant.kv_dtype != variant.q_dtype) text += fmt::format(" kv={}", name(variant.kv_dtype));
  if (variant.head_dim_v != variant.head_dim) text += fmt::format(" head_dim_v={}", variant.head_dim_v);
  if (variant.index_block != 1) text += fmt::format(" index_block={}", variant.index_block);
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
                                 {variant.values_in_keys, "values-in-keys"},
                                 {variant.joined_gradients, "joined-gradients"},
                                 {variant.large_pool, "large-pool"},
                                 {!variant.ordinary_scale, "any-scale"},
                                 {variant.strides == Strides::any, "any-strides"}}) {
    if (on) text.append(" ").append(word);
  }
  for (const auto& [tensor, kind] : classes_by_name(variant)) {
    text += fmt::format(" {}={}{}{}", tensor, name(kind.dtype), kind.strides == Strides::aligned ? ",aligned" : "",
                        kind.one_row ? ",one-row" : "");
  }
  return text;
}

}  // namespace attnjit::detail
