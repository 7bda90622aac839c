// Merging results by their lse, and appending to a cache.
#include <algorithm>
#include <cmath>

#include "attnjit/append.hpp"
#include "attnjit/merge.hpp"
#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

class Placed {
 public:
  Placed(const Device& device, const HostTensors& tensors) {
    for (const auto& [name, tensor] : tensors) tensors_.try_emplace(name, device, tensor);
  }
  Tensor operator[](const std::string& name) const {
    return tensors_.contains(name) ? tensors_.at(name).view() : Tensor{};
  }
  HostTensor download(const std::string& name) const { return tensors_.at(name).download(); }

  AppendTensors for_append() const {
    const Placed& at = *this;
    return {at["new_k"],        at["new_v"],      at["k"],         at["v"],         at["seqlens_k"],
            at["cu_seqlens_q"], at["page_table"], at["k_descale"], at["v_descale"], at["cos"],
            at["sin"],          at["q"],          at["q"]};
  }

 private:
  std::map<std::string, tools::DeviceTensor> tensors_;
};

BACKEND_TEST(merges, "Two shards of the keys merge into the whole result, in place too", "[serving]") {
  Config config{.out_dtype = DType::f32, .head_dim = 72};
  HostTensors all = random_inputs(config, Shape{2, 3, 1, 21, 90});
  HostTensors parts{{"o", HostTensor(DType::bf16, all["q"].shape)}};
  // The first query sees no key of the first shard.
  for (const auto& [side, mask] : {std::pair{"_a", "kv < 40 && q != 69"}, {"_b", "kv >= 40 || q == 69"}}) {
    config.mask_function = mask;
    for (const auto& [name, tensor] : results(backend, config, all)) parts[name + side] = tensor;
  }
  rewrite(parts["o_a"], [](float value, std::int64_t row) { return row == 0 ? NAN : value; });
  const Placed at(backend.device, parts);
  merge(backend.device, {at["o_a"], at["lse_a"], at["o_b"], at["lse_b"], at["o"]});
  merge(backend.device, {at["o_a"], at["lse_a"], at["o_b"], at["lse_b"], at["o_b"], at["lse_b"]});
  all["lse"] = at.download("lse_b");
  config.mask_function.clear();
  for (const char* output : {"o", "o_b"}) {
    all["o"] = at.download(output);
    check_results(tools::compare_forward(config, host_call(config, all, tools::TensorLayout::bshd)));
  }
}

BACKEND_TEST(empty_merges, "Two empty sides merge into an empty row", "[serving]") {
  HostTensors parts{{"o", HostTensor(DType::f16, {2, 1, 8})},
                    {"a", tensor_of(DType::f32, {-INFINITY, INFINITY})},
                    {"lse", HostTensor(DType::f32, {1, 2})}};
  parts["a"].shape = {1, 2};
  const Placed at(backend.device, parts);
  merge(backend.device, {at["o"], at["a"], at["o"], at["a"], at["o"], at["lse"]});
  CHECK(std::ranges::count(at.download("o").bytes, std::byte{0}) == 32);
  CHECK(at.download("lse").get(1) == -INFINITY);
  CHECK_THAT(message_of<UsageError>([&] { merge(backend.device, {at["o"], at["a"], at["o"], at["o"], at["o"]}); }),
             says("lse_b is f16"));
}

// Column `column` of row `row`, of 10 columns, after rotating 3 pairs.
float rotated(const HostTensors& tensors, const char* name, int row, int column, int position, bool interleaved) {
  const auto at = [&](int n) { return tensors.at(name).get(10 * row + n); };
  if (column >= 6) return at(column);
  const int pair = interleaved ? column / 2 : column % 3;
  const int partner = interleaved ? column ^ 1 : (column + 3) % 6;
  return at(column) * tensors.at("cos").get(3 * position + pair) +
         (partner > column ? -at(partner) : at(partner)) * tensors.at("sin").get(3 * position + pair);
}

BACKEND_TEST(appends, "New rows go to their pages, rotated, and rows with no place are dropped", "[serving]") {
  HostTensors given{{"new_k", HostTensor::random(DType::bf16, {7, 1, 10}, 1)},
                    {"new_v", HostTensor::random(DType::bf16, {7, 1, 5}, 2)},
                    {"q", HostTensor::random(DType::f32, {7, 2, 10}, 3)},
                    {"k", HostTensor(DType::f32, {4, 3, 1, 10})},
                    {"v", HostTensor(DType::f32, {4, 3, 1, 5})},
                    {"cos", HostTensor::random(DType::f32, {9, 3}, 4)},
                    {"sin", HostTensor::random(DType::f32, {9, 3}, 5)},
                    {"cu_seqlens_q", tensor_of(DType::i32, {0, 3, 3, 6})},
                    {"seqlens_k", tensor_of(DType::i64, {5, 1, 7})},
                    {"page_table", tensor_of(DType::i32, {3, 1, 2, 2, 0, 4})},
                    {"v_descale", tensor_of(DType::f32, {0.5F})}};
  given["page_table"].shape = {3, 2};
  // The first sequence's rows have positions 2 to 4. The last one's are on a page that the pool lacks, or beyond its
  // table.
  const std::array slots{11, 3, 4};
  for (const bool interleaved : {false, true}) {
    const Placed at(backend.device, given);
    append(backend.device, at.for_append(), {.interleaved = interleaved});
    const HostTensor k = at.download("k");
    const HostTensor q = at.download("q");
    CHECK(non_finite(k) == 9 * 10);
    for (int n = 0; n < 3 * 10; ++n) {
      const int row = n / 10;
      CHECK(std::abs(k.get(10 * slots.at(row) + n % 10) - rotated(given, "new_k", row, n % 10, row + 2, interleaved)) <
            1e-5);
      CHECK(std::abs(q.get(10 * (2 * row + 1) + n % 10) -
                     rotated(given, "q", 2 * row + 1, n % 10, row + 2, interleaved)) < 1e-5);
    }
    CHECK(at.download("v").get(5 * 4 + 4) == 2 * given["new_v"].get(5 * 2 + 4));
  }
  given.erase("sin");
  CHECK_THAT(message_of<UsageError>([&] { append(backend.device, Placed(backend.device, given).for_append()); }),
             says("no sin"));
}

BACKEND_TEST(quantises, "Appending rounds every bf16 to each 8-bit type as the host does", "[serving]") {
  HostTensor all(DType::bf16, {1, 256, 1, 256});
  for (std::size_t n = 0; n < all.bytes.size(); ++n) all.bytes[n] = static_cast<std::byte>(n / 2 >> n % 2 * 8);
  for (const auto& [of_k, of_v] : {std::pair{DType::e4m3, DType::e4m3fnuz}, {DType::e5m2, DType::i8}}) {
    const Placed at(backend.device, {{"new_k", all},
                                     {"new_v", all},
                                     {"k", HostTensor(of_k, all.shape)},
                                     {"v", HostTensor(of_v, all.shape)},
                                     {"seqlens_k", tensor_of(DType::i32, {256})}});
    append(backend.device, at.for_append());
    for (const char* name : {"k", "v"}) {
      const HostTensor cache = at.download(name);
      HostTensor wanted = cache;
      for (std::int64_t n = 0; n < all.size(); ++n) wanted.set(n, all.get(n));
      const bool same = cache.bytes == wanted.bytes;
      CHECK(same);
    }
  }
}

}  // namespace
}  // namespace attnjit::test
