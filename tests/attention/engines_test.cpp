// What inference engines pass to the passes: queries in use, left padding, 8-bit caches and descales for each token.
#include <cmath>

#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

// Fills with NaN the rows of a dense tensor for which `unused(batch, row)` is true.
void poison(HostTensor& tensor, const std::function<bool(std::int64_t, std::int64_t)>& unused) {
  const std::int64_t rows = tensor.shape[1];
  const std::int64_t row_size = tensor.size() / tensor.shape[0] / rows;
  for (std::int64_t n = 0; n < tensor.size(); ++n) {
    if (unused(n / row_size / rows, n / row_size % rows)) tensor.set(n, NAN);
  }
}

// Cuts the dense keys and values, and their descales, into pages, which the pools hold in reverse order.
void cut_into_pages(HostTensors& inputs, std::int64_t page_size) {
  const std::int64_t batch = inputs.at("k").shape[0];
  const std::int64_t pages = batch * inputs.at("k").shape[1] / page_size;
  for (auto& [name, tensor] : inputs) {
    if (name != "k" && name != "v" && !name.ends_with("token_descale")) continue;
    const std::int64_t bytes = std::ssize(tensor.bytes) / pages;
    std::ranges::reverse(tensor.bytes);
    for (auto page = tensor.bytes.begin(); page != tensor.bytes.end(); page += bytes) std::reverse(page, page + bytes);
    tensor.shape[0] = pages;
    tensor.shape[1] = page_size;
  }
  HostTensor& table = inputs["page_table"] = HostTensor(DType::i32, {batch, pages / batch});
  for (std::int64_t n = 0; n < pages; ++n) table.set(n, static_cast<float>(pages - 1 - n));
}

// Fills k and v as append would: each row has a descale of its own, and reaches towards the largest number of its type.
void quantise(HostTensors& inputs, DType dtype, float largest, float size_of_values = 1) {
  for (const std::string name : {"k", "v"}) {
    const Dims shape = inputs.at(name).shape;
    const HostTensor noise = HostTensor::random(DType::f32, shape, name[0]);
    HostTensor& cache = inputs[name] = HostTensor(dtype, shape);
    for (std::int64_t n = 0; n < cache.size(); ++n) cache.set(n, noise.get(n) * largest / 4);
    HostTensor& descale = inputs[name + "_token_descale"] =
        HostTensor::random(DType::f32, {shape[0], shape[1], shape[2]}, name[0] + 1);
    for (std::int64_t n = 0; n < descale.size(); ++n)
      descale.set(n, descale.get(n) * 4 / largest * (name == "v" ? size_of_values : 1));
  }
}

}  // namespace

BACKEND_TEST(queries_in_use, "Queries that are not in use may hold NaN, and get zeros", "[engines]") {
  const std::vector<float> used{70, 0, 1, 999};
  const auto unused = [&](std::int64_t batch, std::int64_t row) { return static_cast<float>(row) >= used[batch]; };
  const auto check = [&](Pass pass, const std::string& feature) {
    CAPTURE(name(pass), feature);
    Config config{.head_dim = 32, .mask = {.causal = feature != "bias"}};
    HostTensors inputs = random_inputs(config, Shape{4, 2, 1, 150, 80}, pass);
    inputs["seqlens_q"] = tensor_of(DType::i32, used);
    poison(inputs["q"], unused);
    if (pass == Pass::backward) poison(inputs["do"], unused);
    if (feature == "packed") pack(inputs, "cu_seqlens_q", {0, 150, 300, 450, 590});
    config.batch_invariant = feature == "invariant";
    if (feature == "sinks" || config.batch_invariant) inputs["sinks"] = tensor_of(DType::f32, {1, -1});
    if (feature == "sinks" && pass == Pass::forward) config.schedule.splits = 2;
    if (feature == "listed") config.mask_function = "(q - kv) % 3 == 0";
    if (feature == "bias") {
      poison(inputs["bias"] = HostTensor::random(config.dtype, {4, 150, 80}, 1), unused);
      inputs["bias"].shape = {4, 1, 150, 80};
    }
    check_attention(backend, config, inputs);
  };
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    for (const char* feature : {"none", "packed", "sinks", "bias", "listed"}) check(pass, feature);
  }
  check(Pass::forward, "invariant");
}

BACKEND_TEST(few_queries_in_use, "Heads that share a tile of decode have the same queries in use", "[engines]") {
  const Config config{.head_dim = 32, .mask = {.causal = true}};
  HostTensors inputs = random_inputs(config, Shape{3, 6, 2, 4, 300});
  inputs["seqlens_q"] = tensor_of(DType::i64, {3, -5, 1});
  check_attention(backend, config, inputs);
  const HostTensor lse = results(backend, config, inputs).at("lse");
  CHECK(non_finite(lse) == 6 * (1 + 4 + 3));
}

BACKEND_TEST(long_padded, "Long sequences that are cut into parts keep their padding and unused queries", "[engines]") {
  for (const bool invariant : {false, true}) {
    CAPTURE(invariant);
    const Config config{.dtype = DType::f16,
                        .kv_dtype = DType::i8,
                        .head_dim = 32,
                        .mask = {.causal = true},
                        .batch_invariant = invariant};
    HostTensors inputs = random_inputs(config, Shape{2, 3, 1, 5, 9600});
    quantise(inputs, DType::i8, 127);
    cut_into_pages(inputs, 16);
    pack(inputs, "cu_seqlens_q", {0, 6, 10});
    inputs["seqlens_q"] = tensor_of(DType::i32, {2, 3});
    inputs["seqlens_k"] = tensor_of(DType::i32, {9590, 200});
    inputs["leftpad_k"] = tensor_of(DType::i32, {21, 3});
    inputs["sinks"] = tensor_of(DType::f32, {1, -1, 4});
    check_attention(backend, config, inputs);
  }
}

BACKEND_TEST(left_padding, "Padding before the keys may hold NaN, and takes no positions", "[engines]") {
  const std::vector<float> padding{37, 0, 150, 500};
  for (const std::string form : {"dense", "packed", "paged", "decode"}) {
    CAPTURE(form);
    const Config config{.head_dim = 32, .mask = {.causal = true}, .score_function = "score + 0.02 * kv * (kv % 3)"};
    HostTensors inputs = random_inputs(config, Shape{4, 2, 1, form == "decode" ? 1 : 40, 160});
    inputs["leftpad_k"] = tensor_of(DType::i32, padding);
    if (form != "dense") inputs["seqlens_k"] = tensor_of(DType::i32, {140, 90, 160, 20});
    for (const char* name : {"k", "v"})
      poison(inputs[name],
             [&](std::int64_t batch, std::int64_t row) { return static_cast<float>(row) < padding[batch]; });
    if (form == "packed") pack(inputs, "cu_seqlens_k", {0, 160, 320, 480, 640});
    if (form == "paged") cut_into_pages(inputs, 16);
    check_attention(backend, config, inputs);
  }
}

TEST_CASE("Left padding gives the result of the keys after it", "[engines]") {
  const Backend backend{Device::open("sim:sm_80"), ScheduleKind::cooperative};
  const Config config{.head_dim = 32, .mask = {.align = Align::top_left, .chunk = 8}};
  HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 20, 20});
  const HostTensor wanted = results(backend, config, inputs).at("o");
  for (const char* name : {"k", "v"}) {
    inputs[name].bytes.insert(inputs[name].bytes.begin(), std::size_t{5} * 32 * 2, std::byte{0xff});
    inputs[name].shape[1] += 5;
  }
  inputs["leftpad_k"] = tensor_of(DType::i64, {5});
  CHECK((results(backend, config, inputs).at("o").bytes == wanted.bytes));
}

BACKEND_TEST(every_byte, "Every e5m2 and every int8 is widened exactly", "[engines]") {
  for (const DType cache : {DType::e5m2, DType::i8}) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      // With one key, o is its value.
      const Config config{.dtype = dtype, .kv_dtype = cache, .head_dim = 32};
      HostTensors inputs = random_inputs(config, Shape{1, 8, 8, 1, 1});
      HostTensor& v = inputs["v"];
      for (std::size_t n = 0; n < v.bytes.size(); ++n) v.bytes[n] = static_cast<std::byte>(n);
      const HostTensor o = results(backend, config, inputs).at("o");
      int wrong = 0;
      for (int n = 0; n < 256; ++n)
        wrong += o.get(n) == v.get(n) || (std::isnan(o.get(n)) && std::isnan(v.get(n))) ? 0 : 1;
      CHECK(wrong == 0);
      CHECK(v.get(0xc5) == (cache == DType::i8 ? -59 : -5));
      check_attention(backend, config, Shape{1, 2, 1, 40, 100});
    }
  }
}

BACKEND_TEST(token_descales, "Each token has its own descales, which may be NaN where it is unused", "[engines]") {
  struct Case {
    DType dtype, cache;
    float largest;
    std::string form;
  };
  for (const auto& [dtype, cache, largest, form] :
       {Case{DType::bf16, DType::i8, 127, "dense"}, Case{DType::f16, DType::e5m2, 57344, "paged"},
        Case{DType::f16, DType::i8, 127, "decode"}, Case{DType::f16, DType::f16, 1, "packed"},
        Case{DType::e4m3, DType::e4m3, 448, "paged"}}) {
    CAPTURE(name(dtype), name(cache), form);
    const bool frees_pages = form == "paged";
    Config config{.dtype = dtype, .kv_dtype = cache, .head_dim = 64, .mask = {.causal = true}};
    if (frees_pages) config.mask.window.left = 150;
    HostTensors inputs = random_inputs(config, Shape{2, 4, 2, form == "decode" ? 2 : 30, 272});
    quantise(inputs, cache, largest);
    inputs["seqlens_k"] = tensor_of(DType::i32, {261, 45});
    inputs["k_descale"] = inputs["v_descale"] = tensor_of(DType::f32, {0.5F, 1.25F});
    for (const char* name : {"k_token_descale", "v_token_descale"}) {
      poison(inputs[name], [&](std::int64_t batch, std::int64_t row) {
        return batch == 0 ? row >= 261 || (frees_pages && row < 80) : row >= 45;
      });
      if (form == "packed") inputs[name].shape = {std::int64_t{2} * 272, 2};
    }
    if (form == "packed") pack(inputs, "cu_seqlens_k", {0, 272, 544});
    if (frees_pages || form == "decode") cut_into_pages(inputs, frees_pages ? 16 : 1);
    check_attention(backend, config, inputs);
  }
}

BACKEND_TEST(extreme_descales, "Descales of values far from 1 neither overflow nor underflow weights in f16",
             "[engines]") {
  Config config{.dtype = DType::f16, .kv_dtype = DType::i8, .out_dtype = DType::f32, .head_dim = 32};
  if (backend.kind == ScheduleKind::specialised) config.schedule.switches["fixed-reference"] = true;
  for (const float size : {1e-7F, 1e9F}) {
    CAPTURE(size);
    HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 20, 400});
    quantise(inputs, DType::i8, 127, size);
    inputs["v_token_descale"].set(7, 0);
    inputs["v_token_descale"].set(200, 1000 * size);
    check_attention(backend, config, inputs);
  }
}

TEST_CASE("What an engine can't pass is refused", "[engines]") {
  const Backend backend{Device::open("sim:sm_80"), ScheduleKind::cooperative};
  const auto message = [&](const Config& config, Pass pass, const HostTensors& more) {
    HostTensors inputs = random_inputs(config, Shape{2, 2, 1, 4, 8}, pass);
    inputs.insert(more.begin(), more.end());
    return message_of<UsageError>([&] { results(backend, config, inputs); });
  };
  const Config plain{.head_dim = 32};
  const HostTensor lengths = tensor_of(DType::i32, {1, 2});
  const HostTensor descales(DType::f32, {2, 8, 1});
  CHECK_THAT(message(plain, Pass::backward, {{"leftpad_k", lengths}}), says("backward takes no leftpad_k"));
  CHECK_THAT(message(plain, Pass::backward, {{"v_token_descale", descales}}), says("takes no v_token_descale"));
  CHECK_THAT(message(plain, Pass::forward, {{"seqlens_q", tensor_of(DType::i32, {1})}}), says("must be [2]"));
  CHECK_THAT(message(plain, Pass::forward, {{"k_token_descale", HostTensor(DType::f32, {2, 8})}}),
             says("must be [2, 8, 1]"));
  CHECK_THAT(message({.dtype = DType::e5m2, .head_dim = 32}, Pass::forward, {}), says("dtype is e5m2"));
  CHECK_THAT(message({.dtype = DType::f32, .kv_dtype = DType::i8, .head_dim = 32}, Pass::forward, {}),
             says("16-bit queries"));
  CHECK_THAT(message({.kv_dtype = DType::i8, .head_dim = 32}, Pass::backward, {}), says("kv_dtype is i8"));
}

}  // namespace attnjit::test
