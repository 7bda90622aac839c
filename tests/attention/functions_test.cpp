// Users' functions. The recipes are read from the manual, and held to masks and biases that are written out in C++.
#include <cmath>
#include <regex>

#include "bindings/named_tensors.hpp"
#include "harness/attention.hpp"
#include "harness/catch.hpp"
#include "support/system.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

constexpr int length = 320;
using ByPosition = std::function<float(int q, int kv)>;

HostTensor table_of(DType dtype, const Dims& shape, const ByPosition& element) {
  HostTensor tensor(dtype, shape);
  const int columns = static_cast<int>(shape[shape.rank() - 1]);
  for (int n = 0; n < tensor.size(); ++n) tensor.set(n, element(n / columns, n % columns));
  return tensor;
}

float truth(bool condition) { return condition ? 1 : 0; }
int document(int position) { return position / 150; }
float relative(int distance) { return std::sin(static_cast<float>(distance)); }
// The last 16 positions are a binary tree of drafted tokens.
bool is_ancestor(int node, int of) { return node == of || (of > node && is_ancestor(node, (of - 1) / 2)); }
constexpr int first_draft = length - 16;

HostTensors recipe_tensors() {
  return {{"prefix", tensor_of(DType::i32, {140})},
          {"doc", table_of(DType::i32, {1, length}, [](int, int at) { return document(at); })},
          {"table", table_of(DType::f32, {1, 32}, [](int, int distance) { return relative(distance); })},
          {"start", tensor_of(DType::i64, {first_draft})},
          {"tree", table_of(DType::boolean, {16, 16}, [](int of, int node) { return truth(is_ancestor(node, of)); })}};
}

const std::map<std::string, ByPosition> recipes{
    {"Prefix-LM", [](int q, int kv) { return truth(kv <= q || kv < 140); }},
    {"Documents", [](int q, int kv) { return truth(kv <= q && document(q) == document(kv)); }},
    {"Relative positions", [](int q, int kv) { return relative(std::min(std::abs(q - kv), 31)); }},
    {"Neighbourhoods",
     [](int q, int kv) { return truth(std::abs(q / 32 - kv / 32) <= 3 && std::abs(q % 32 - kv % 32) <= 3); }},
    {"Dilated windows", [](int q, int kv) { return truth(kv <= q && kv > q - 256 && q % 4 == kv % 4); }},
    {"A window with the first tokens", [](int q, int kv) { return truth(kv <= q && (kv < 4 || kv > q - 128)); }},
    {"Trees",
     [](int q, int kv) { return truth(kv < first_draft ? kv <= q : is_ancestor(kv - first_draft, q - first_draft)); }},
};

HostTensor find_states(const Backend& backend, const Config& config, const HostTensors& inputs, const Dims& shape) {
  const tools::Workload workload(backend.device, config, inputs);
  const tools::DeviceTensor states(backend.device, HostTensor(DType::i32, shape));
  find_block_mask(backend.device, config, workload.forward_tensors(), states.view());
  return states.download();
}

}  // namespace

BACKEND_TEST(manual, "Each recipe in the manual does what its title says", "[functions]") {
  const std::string page = read_file("docs/recipes.md").value_or("");
  const std::regex entry(R"(## (.*)\n\n    --(mask|score) '(.*)')");
  std::size_t found = 0;
  for (std::sregex_iterator match(page.begin(), page.end(), entry); match != std::sregex_iterator(); ++match, ++found) {
    INFO(match->str(1));
    const Config plain = backend.configure({.head_dim = 32});
    Config config = plain;
    const bool is_mask = match->str(2) == "mask";
    (is_mask ? config.mask_function : config.score_function) = match->str(3);
    HostTensors written_out = random_inputs(config, Shape{1, 1, 1, length, length}, Pass::backward);
    HostTensors inputs = written_out;
    for (const std::string& name : indexed_tensors(config)) inputs[name] = recipe_tensors().at(name);

    written_out[is_mask ? "mask" : "bias"] =
        table_of(is_mask ? DType::boolean : DType::f32, {length, length}, recipes.at(match->str(1)));
    written_out.merge(results(backend, config, inputs));
    const tools::HostCall call = host_call(plain, written_out, tools::TensorLayout::bshd);
    check_results(tools::compare_forward(plain, call));
    check_results(tools::compare_backward(plain, call));
  }
  CHECK(found == recipes.size());
}

BACKEND_TEST(tables, "A table gets its gradient, and an index outside it is clamped", "[functions]") {
  const Config config =
      backend.configure({.head_dim = 64, .score_function = "score * gain[h] + table[h, q - kv + 20] + none[kv]"});
  HostTensors inputs = random_inputs(config, Shape{2, 2, 1, 300, 200}, Pass::backward);
  inputs["table"] = HostTensor::random(DType::f32, {2, 41}, 1);
  inputs["gain"] = tensor_of(DType::bf16, {0.5F, -1});
  inputs["none"] = tensor_of(DType::f32, {});
  const tools::Workload workload(backend.device, config, inputs, tools::TensorLayout::bshd, {}, {"table", "gain"});
  workload.launch();
  REQUIRE(workload.check().size() == 7);
  check_results(workload.check());
}

BACKEND_TEST(outside, "What a function gives outside the sequence or under the mask doesn't matter", "[functions]") {
  for (const bool split : {false, true}) {
    const Config config{.head_dim = 32,
                        .mask = {.causal = true},
                        .score_function = "score * sqrt(q - kv + 1) / 9 + log(99.5 - q)",
                        .schedule = {.switches = {{"split", split}}}};
    check_attention(backend, config, Shape{1, 1, 1, 100, 100}, Pass::backward);
  }
}

BACKEND_TEST(holes, "Blocks that a function, a tensor or a block mask hides are never loaded", "[functions]") {
  const auto is_hole = [](int key) { return key >= 768 && key < 1536; };
  for (const std::string way : {"positions", "keep", "mask", "block_mask"}) {
    Config config{.head_dim = 32, .mask = {.block_size = 192}};
    HostTensors inputs = random_inputs(config, Shape{1, 2, 1, 70, 1700}, Pass::backward);
    rewrite(inputs["v"], [&](float value, std::int64_t row) { return is_hole(static_cast<int>(row)) ? NAN : value; });
    if (way == "positions") config.mask_function = "kv < 768 || kv >= 1536";
    if (way == "keep") config.mask_function = "keep[kv]";
    const int size = way == "block_mask" ? 192 : 1;
    if (way != "positions")
      inputs[way] =
          table_of(DType::boolean, {(1700 + size - 1) / size}, [&](int, int at) { return truth(!is_hole(at * size)); });
    for (const auto& [name, tensor] : results(backend, config, inputs)) {
      INFO(way << ' ' << name);
      CHECK(non_finite(tensor) == 0);
    }
  }
}

BACKEND_TEST(reuse, "A block mask is found once, and then stands in for the search", "[functions]") {
  const Config config{
      .head_dim = 32, .mask = {.causal = true, .block_size = 64}, .mask_function = "doc[0, q] == doc[0, kv]"};
  HostTensors inputs = random_inputs(config, Shape{1, 2, 1, length, length}, Pass::backward);
  inputs["doc"] = recipe_tensors().at("doc");
  const HostTensor states = find_states(backend, config, inputs, {1, 1, 5, 5});
  const bool as_drawn =
      states.bytes ==
      tensor_of(DType::i32, {1, 0, 0, 0, 0, 2, 1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1}).bytes;
  CHECK(as_drawn);
  HostTensors with_states = inputs;
  with_states["block_mask"] = states;
  check_attention(backend, config, with_states);
  // A block mask changes the default of this switch, which changes the rounding.
  Config alike = config;
  if (backend.kind == ScheduleKind::specialised) alike.schedule.switches["fixed-reference"] = false;
  const auto output = [&](HostTensors tensors) {
    tensors.erase("do");
    return results(backend, alike, tensors).at("o").bytes;
  };
  const bool same = output(with_states) == output(inputs);
  CHECK(same);
  CHECK_THAT(message_of<UsageError>([&] { find_states(backend, config, inputs, {1, 1, 5, 4}); }),
             says("must be [1, 2, 5, 5]"));

  // A caller's own, in blocks that are unlike any tile.
  Config odd = config;
  odd.mask.block_size = 50;
  with_states["block_mask"] =
      table_of(DType::i32, {2, 7, 7}, [](int row, int column) { return (row / 3 + column / 4) % 3; });
  check_attention(backend, odd, with_states);
}

BACKEND_TEST(bits, "Heads that share a mask function read its results as bits", "[functions]") {
  const Shape shape{2, backend.device.info().multiprocessors + 1, 1, 150, 270};
  Config config{.head_dim = 32, .mask_function = "(q * q + 3 * kv) % 7 < 3 || kv < 130"};
  CHECK_THAT(generate(config, Pass::forward, backend.device.info().target).text(), says("attnjit_forward_mask"));
  check_attention(backend, config, shape, Pass::backward);

  HostTensors packed = random_inputs(config, shape, Pass::backward);
  pack(packed, "cu_seqlens_q", {3, 170, 290});
  pack(packed, "cu_seqlens_k", {0, 333, 540});
  config.deterministic = true;
  check_attention(backend, config, packed);

  // Some of these splits get no block.
  config.schedule.splits = 6;
  check_attention(backend, config, shape);
}

TEST_CASE("A function's tensors must be those that it reads, and that the plan was made for", "[functions]") {
  const Device device = Device::open("sim:sm_80");
  const Config config{.head_dim = 32, .score_function = "score + w[kv]"};
  HostTensors inputs = random_inputs(config, Shape{1, 1, 1, 5, 6});
  inputs["w"] = tensor_of(DType::f32, {1, 2});
  const tools::Workload workload(device, config, inputs);
  ForwardTensors tensors = workload.forward_tensors();
  const ForwardPlan plan = ForwardPlan::compile(device, config, classify(tensors));
  plan.run(tensors);
  check_results(workload.check());
  tensors.extras.tensors["unread"] = tensors.extras.tensors.at("w");
  CHECK_THAT(message_of<UsageError>([&] { plan.run(tensors); }), says("aren't those that this plan was made for"));
  CHECK_THAT(message_of<UsageError>([&] { forward(device, config, tensors); }),
             says("'unread' is given, but no function indexes it"));
}

TEST_CASE("What depends only on the row or only on the column is computed once for it", "[functions]") {
  // A lane has 2 rows and 16 columns.
  const Config config{.head_dim = 32,
                      .score_function = "score * sqrt(q) + sqrt(kv * kv)",
                      .schedule = {.block_m = 64, .block_n = 64, .warps = 4}};
  const std::string code = generate(config, Pass::forward, Target::parse("sm_80")).ir();
  const std::regex root("= sqrt ");
  CHECK(std::distance(std::sregex_iterator(code.begin(), code.end(), root), {}) == 18);
}

}  // namespace attnjit::test
