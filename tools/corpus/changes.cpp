#include "changes.hpp"

#include <fmt/format.h>

#include "support/text.hpp"

namespace attnjit::corpus {
namespace {

using enum DType;

Change with_dropout(const Change& more) {
  return {"dropout " + more.name, [=](Case& each) {
            each.config.dropout = 0.1F;
            more.apply(each);
          }};
}

Change with_function(const std::string& label, std::string Config::* field, const std::string& text,
                     const IndexedClasses& indexed = {}) {
  return {label, [=](Case& each) {
            each.config.*field = text;
            each.problem.indexed.insert(indexed.begin(), indexed.end());
          }};
}

Change with_decode(Decode decode) {
  return {fmt::format("decode={}/{}", decode.heads, decode.rows), [=](Case& each) { each.problem.decode = decode; }};
}

Change with_lists(int index_block) {
  return {fmt::format("key_indices*{}", index_block), [=](Case& each) {
            each.config.mask.index_block = index_block;
            each.problem.tensors["key_indices"] = {i32};
            each.problem.decode = {.heads = 16, .rows = 16};
          }};
}

}  // namespace

Case Change::operator()(Case changed) const {
  changed.name += " " + name;
  apply(changed);
  return changed;
}

Change with_tensors(const std::vector<std::string>& names, TensorClass kind) {
  return {fmt::format("{}={}{}{}", join(names, "+"), name(kind.dtype),
                      kind.strides == Strides::aligned ? ",aligned" : "", kind.one_row ? ",one-row" : ""),
          [=](Case& each) {
            for (const std::string& tensor : names) each.problem.tensors[tensor] = kind;
          }};
}

Change with_schedule(const std::string& text) {
  return {text, [=](Case& each) {
            const std::string before = to_string(each.config.schedule);
            each.config.schedule = parse_schedule(before.empty() ? text : before + "," + text);
          }};
}

Change with_head_dim(int head_dim) {
  return {fmt::format("d{}", head_dim), [=](Case& each) { each.config.head_dim = head_dim; }};
}

std::vector<Change> types() {
  std::vector<Change> all{{"out=f32", [](Case& each) { each.config.out_dtype = f32; }}};
  for (const DType dtype : {bf16, f16, f32, e4m3, e4m3fnuz})
    all.push_back({std::string(name(dtype)), [=](Case& each) { each.config.dtype = dtype; }});
  for (const DType dtype : {e4m3, e4m3fnuz, e5m2, i8})
    all.push_back({fmt::format("kv={}", name(dtype)), [=](Case& each) { each.config.kv_dtype = dtype; }});
  return all;
}

std::vector<Change> features() {
  constexpr auto mask = &Config::mask_function;
  constexpr auto score = &Config::score_function;
  return {
      {"causal", [](Case& each) { each.config.mask.causal = true; }},
      {"top-left", [](Case& each) { each.config.mask.align = Align::top_left; }},
      {"window-left", [](Case& each) { each.config.mask.window.left = 100; }},
      {"window-right", [](Case& each) { each.config.mask.window.right = 10; }},
      {"chunk", [](Case& each) { each.config.mask.chunk = 256; }},
      {"softcap", [](Case& each) { each.config.softcap = 30; }},
      {"negative-scale", [](Case& each) { each.config.scale = -1; }},
      {"deterministic", [](Case& each) { each.config.deterministic = true; }},
      {"batch-invariant", [](Case& each) { each.config.batch_invariant = true; }},
      {"head_dim_v=96", [](Case& each) { each.config.head_dim_v = 96; }},
      {"any-strides", [](Case& each) { each.problem.strides = Strides::any; }},
      {"short-rows", [](Case& each) { each.problem.length = Length::short_rows; }},
      {"short-sequences", [](Case& each) { each.problem.short_sequences = true; }},
      {"short-keys",
       [](Case& each) {
         each.problem.short_keys = 32;
         each.problem.short_queries = 128;
       }},
      {"short-queries", [](Case& each) { each.problem.short_queries = 192; }},
      {"grouped-heads", [](Case& each) { each.problem.grouped_heads = true; }},
      {"paired-tiles", [](Case& each) { each.problem.paired_tiles = true; }},
      {"few-queries", [](Case& each) { each.problem.few_queries = true; }},
      {"dropout", [](Case& each) { each.config.dropout = 0.1F; }},
      with_dropout(with_tensors({"seed", "offset"}, {i64})),
      with_decode({.heads = 4, .rows = 16, .few_keys = true}),
      with_decode({.heads = 8, .rows = 64}),
      with_tensors({"q"}, {bf16}),
      with_tensors({"o"}, {bf16}),
      with_tensors({"cu_seqlens_q"}, {i32}),
      with_tensors({"cu_seqlens_k"}, {i64}),
      with_tensors({"seqlens_k"}, {i32}),
      with_tensors({"page_table"}, {i32, Strides::aligned}),
      with_tensors({"page_table"}, {i64}),
      {"large-pool",
       [](Case& each) {
         each.problem.tensors["page_table"] = {i32};
         each.problem.large_pool = true;
       }},
      with_tensors({"page_table", "seqlens_k", "cu_seqlens_q"}, {i32, Strides::aligned}),
      with_lists(1),
      with_lists(64),
      with_tensors({"bias"}, {bf16, Strides::aligned}),
      with_tensors({"bias"}, {f32, Strides::any, true}),
      with_tensors({"bias", "dbias"}, {f32}),
      with_tensors({"mask"}, {boolean}),
      with_tensors({"mask"}, {boolean, Strides::any, true}),
      with_tensors({"block_mask"}, {i32}),
      with_tensors({"alibi_slopes"}, {f32}),
      with_tensors({"sinks"}, {f32}),
      with_tensors({"sinks", "dsinks"}, {f32}),
      with_tensors({"scale"}, {f32}),
      with_tensors({"q_descale", "k_descale", "v_descale"}, {f32}),
      with_function("band", mask, "kv <= q && q - kv < 300"),
      with_function("documents", mask, "doc[b, q] == doc[b, kv]", {{"doc", {i32, 2}}}),
      with_function("times", mask, "time[q] - time[kv] < 1000 * h", {{"time", {i64, 1}}}),
      with_function("curved", score, "score * exp(-0.01 * abs(q - kv)) + tanh(score)"),
      with_function("learned", score, "score + table[h, min(abs(q - kv), 31)]", {{"table", {f32, 2, true}}}),
      with_tensors({"query_sinks"}, {f32}),
      with_tensors({"query_sinks", "dquery_sinks"}, {f32}),
      with_tensors({"seqlens_q"}, {i32}),
      with_tensors({"leftpad_k"}, {i32}),
      with_tensors({"k_token_descale", "v_token_descale"}, {f32}),
  };
}

}  // namespace attnjit::corpus
