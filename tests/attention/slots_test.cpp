// Appending by slots and with descales for each token, against a definition in float64.
#include <cmath>
#include <numeric>
#include <random>

#include "common/planes.hpp"
#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::element;
using tools::HostTensor;
using tools::HostTensors;
using tools::Row;

AppendTensors views_of(const auto& tensors) {
  return tools::tensors_named<AppendTensors>([&](std::string_view name) {
    const auto found = tensors.find(std::string(name));
    return found == tensors.end() ? Tensor{} : found->second.view();
  });
}

HostTensors appended(const Device& device, HostTensors tensors, bool interleaved = false) {
  std::map<std::string, tools::DeviceTensor> placed;
  for (const auto& [name, tensor] : tensors) placed.try_emplace(name, device, tensor);
  append(device, views_of(placed), {.interleaved = interleaved});
  for (auto& [name, tensor] : tensors) tensor = placed.at(name).download();
  return tensors;
}

Row rotated(const AppendTensors& call, Row row, std::int64_t position, bool interleaved) {
  const std::int64_t pairs = call.cos.given() ? call.cos.shape[1] : 0;
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    double& x = row[interleaved ? 2 * pair : pair];
    double& y = row[interleaved ? 2 * pair + 1 : pair + pairs];
    const double cos = element(call.cos, {0, 0, position, pair});
    const double sin = element(call.sin, {0, 0, position, pair});
    std::tie(x, y) = std::pair{x * cos - y * sin, x * sin + y * cos};
  }
  return row;
}

// A cache's type with its largest number, and the most that rounding changes a number by: in proportion, and besides.
struct Format {
  DType dtype;
  double largest, relative_error, least_error;
};

constexpr std::array formats{Format{DType::i8, 127, 0, 0.5}, Format{DType::e5m2, 57344, 0x1p-3, 0x1p-17},
                             Format{DType::e4m3, 448, 0x1p-4, 0x1p-10}, Format{DType::e4m3fnuz, 240, 0x1p-4, 0x1p-11}};

// Returns how many elements of the cache's row at `place` are not `wanted` rounded, and counts a wrong descale as one.
int wrong_in(const ConstTensor& cache, const ConstTensor& descales, const tools::Index& place, const Row& wanted,
             const Format& format) {
  double peak = 0;
  for (const double number : wanted) peak = std::max(peak, std::abs(number));
  const double descale = descales.given() ? peak / format.largest : 1;
  int wrong = !descales.given() || std::abs(element(descales, place) / descale - 1) < 1e-5 ? 0 : 1;
  const Row stored = tools::row_of(cache, place[1], place[2], place[3]);
  for (std::size_t n = 0; n < wanted.size(); ++n) {
    const double exact = wanted[n] / descale;
    const double allowed = std::abs(exact) * format.relative_error + format.least_error + 1e-6 * peak / descale;
    wrong += std::abs(stored[n] - exact) <= allowed ? 0 : 1;
  }
  return wrong;
}

constexpr std::int64_t new_rows = 6;
constexpr std::int64_t kv_heads = 2;
constexpr std::int64_t pages = 4;

HostTensors draw_call(std::mt19937& generator, DType cache) {
  const auto one_in = [&](int count) { return generator() % count == 0; };
  const bool packed = one_in(2);
  const auto from = [&](std::int64_t least, std::int64_t count) {
    return least + static_cast<std::int64_t>(generator()) % count;
  };
  const std::int64_t page_size = from(2, 5);
  const std::int64_t head_dim = from(2, 200);
  const auto rows = [&](std::int64_t heads, std::int64_t columns) {
    return HostTensor::random(
        DType::f32, packed ? Dims{new_rows, heads, columns} : Dims{2, new_rows / 2, heads, columns}, generator());
  };
  const auto integers = [&](const std::vector<float>& values) {
    HostTensor tensor = tensor_of(one_in(2) ? DType::i32 : DType::i64, values);
    if (!packed) tensor.shape = {2, new_rows / 2};
    return tensor;
  };
  std::vector<float> slots(pages * page_size);
  std::iota(slots.begin(), slots.end(), 0.0F);
  std::ranges::shuffle(slots, generator);
  HostTensors tensors{
      {"new_k", rows(kv_heads, head_dim)},
      {"new_v", rows(kv_heads, 9)},
      {"k", HostTensor(cache, {pages, page_size, kv_heads, head_dim})},
      {"v", HostTensor(cache, {pages, page_size, kv_heads, 9})},
      {"slot_mapping", integers({slots[0], -1, slots[1], static_cast<float>(slots.size()), slots[2], slots[3]})}};
  for (const std::string name : {"k", "v"}) {
    if (!one_in(3)) tensors[name + "_token_descale"] = HostTensor(DType::f32, {pages, page_size, kv_heads});
    if (one_in(3)) tensors[name + "_descale"] = tensor_of(DType::f32, {0.25F, -3});
  }
  if (one_in(3)) return tensors;
  const std::int64_t pairs = from(1, head_dim / 2);
  for (const char* name : {"cos", "sin"}) tensors[name] = HostTensor::random(DType::f32, {9, pairs}, generator());
  tensors["positions"] = integers({8, 3, 0, 5, 100, 3});
  tensors["q"] = rows(2 * kv_heads, head_dim);
  tensors["rotated_q"] = HostTensor(DType::f32, tensors["q"].shape);
  return tensors;
}

// Returns how many numbers are wrong, of those that the new row with this number should have led to.
int wrong_in_row(const AppendTensors& call, std::int64_t number, const Format& format, bool interleaved) {
  const std::int64_t batch = number / tools::length(call.new_k, 1);
  const std::int64_t row = number % tools::length(call.new_k, 1);
  const auto integer = [&](const ConstTensor& tensor) {
    return tensor.given() ? std::llrint(element(tensor, {0, 0, batch, row})) : 0;
  };
  const auto turned = [&](const ConstTensor& tensor, std::int64_t head) {
    return rotated(call, tools::row_of(tensor, batch, row, head), integer(call.positions), interleaved);
  };
  int wrong = 0;
  for (std::int64_t head = 0; call.q.given() && head < 2 * kv_heads; ++head)
    wrong += wrong_in(call.rotated_q, {}, {0, batch, row, head}, turned(call.q, head), {DType::f32, 0, 0, 0});
  const std::int64_t slot = integer(call.slot_mapping);
  for (std::int64_t head = 0; slot >= 0 && slot < pages * call.k.shape[1] && head < kv_heads; ++head) {
    const auto divided = [&](Row numbers, const ConstTensor& descale) {
      for (double& each : numbers) each /= descale.given() ? element(descale, {0, 0, batch, head}) : 1;
      return numbers;
    };
    const tools::Index place{0, slot / call.k.shape[1], slot % call.k.shape[1], head};
    wrong += wrong_in(call.k, call.k_token_descale, place, divided(turned(call.new_k, head), call.k_descale), format);
    wrong += wrong_in(call.v, call.v_token_descale, place,
                      divided(tools::row_of(call.new_v, batch, row, head), call.v_descale), format);
  }
  return wrong;
}

}  // namespace

SCHEDULE_TEST(cooperative, random_slots, "Random appends by slots write their rows and no others", "[engines]") {
  for (int draw = 0; draw < 24; ++draw) {
    CAPTURE(backend.device.info().name, draw);
    std::mt19937 generator(draw);
    const Format& format = formats.at(draw % formats.size());
    const HostTensors before = draw_call(generator, format.dtype);
    const bool interleaved = before.contains("cos") && generator() % 2 == 0;
    const HostTensors after = appended(backend.device, before, interleaved);
    for (std::int64_t number = 0; number < new_rows; ++number)
      CHECK(wrong_in_row(views_of(after), number, format, interleaved) == 0);
    // Four of the rows have a slot.
    for (const char* name : {"k", "v", "k_token_descale", "v_token_descale"}) {
      if (!before.contains(name)) continue;
      const HostTensor& old = before.at(name);
      const std::int64_t bytes = std::ssize(old.bytes) / pages / old.shape[1];
      int changed = 0;
      for (std::int64_t at = 0; at < std::ssize(old.bytes); at += bytes)
        changed += std::equal(&old.bytes[at], &old.bytes[at] + bytes, &after.at(name).bytes[at]) ? 0 : 1;
      CHECK(changed == 4);
    }
  }
}

SCHEDULE_TEST(cooperative, odd_rows, "A row of zeros gets a usable descale, and a NaN shows in its row's",
              "[engines]") {
  HostTensor rows = tensor_of(DType::f16, {0, 0, 1, NAN, -254, 3});
  rows.shape = {1, 3, 1, 2};
  const HostTensor cache(DType::i8, rows.shape);
  const HostTensors after = appended(backend.device, {{"new_k", rows},
                                                      {"new_v", rows},
                                                      {"k", cache},
                                                      {"v", cache},
                                                      {"seqlens_k", tensor_of(DType::i32, {3})},
                                                      {"v_token_descale", HostTensor(DType::f32, {1, 3, 1})}});
  const HostTensor& descales = after.at("v_token_descale");
  CHECK(descales.get(0) > 0);
  CHECK(after.at("v").get(0) == 0);
  CHECK(std::isnan(descales.get(1)));
  CHECK(std::abs(descales.get(2) - 2) < 1e-6);
  CHECK(after.at("v").get(4) == -127);
  CHECK((after.at("k").bytes == tensor_of(DType::i8, {0, 0, 1, 0, -128, 3}).bytes));
}

TEST_CASE("An append whose places are unclear is refused", "[engines]") {
  const Device device = Device::open("sim:sm_80");
  const HostTensor rows = HostTensor::random(DType::f16, {2, 1, 4}, 1);
  const HostTensor cache(DType::f16, {3, 2, 1, 4});
  const HostTensor two = tensor_of(DType::i32, {0, 1});
  const HostTensor angles(DType::f32, {5, 2});
  const auto message = [&](HostTensors tensors) {
    tensors.insert({{"new_k", rows}, {"new_v", rows}, {"k", cache}, {"v", cache}});
    return message_of<UsageError>([&] { appended(device, tensors); });
  };
  CHECK_THAT(message({}), says("seqlens_k is missing"));
  CHECK_THAT(message({{"slot_mapping", two}, {"seqlens_k", two}}), says("leave out seqlens_k"));
  CHECK_THAT(message({{"slot_mapping", tensor_of(DType::i32, {0})}}), says("must be [2]"));
  CHECK_THAT(message({{"slot_mapping", two}, {"cos", angles}, {"sin", angles}}), says("needs positions"));
  CHECK_THAT(message({{"slot_mapping", two}, {"positions", two}}), says("no cos"));
  CHECK_THAT(message({{"slot_mapping", two}, {"k_token_descale", HostTensor(DType::f32, {3, 2, 1})}}),
             says("8-bit type"));
}

}  // namespace attnjit::test
