// The gradient of a bias that the batch or the heads share.
#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {

using tools::HostTensor;
using tools::HostTensors;
using tools::Shape;

BACKEND_TEST(shared_bias, "A shared bias gets a deterministic gradient, however it is shared", "[variants]") {
  for (const auto& [batch, heads] : {std::pair{1, 1}, {1, 2}, {9, 1}, {9, 2}}) {
    const Config config{
        .head_dim = 24, .mask = {.causal = heads == 1}, .softcap = batch == 1 ? 2.0F : 0.0F, .deterministic = true};
    HostTensors inputs = random_inputs(config, Shape{9, 2, 1, 70, 67}, Pass::backward);
    inputs["bias"] = HostTensor::random(batch == 1 ? DType::f32 : config.dtype, {batch, heads, 70, 67}, 1);
    inputs["seqlens_k"] = tensor_of(DType::i32, {67, 0, 3, 64, 65, 67, 67, 67, 9});
    check_attention(backend, config, inputs);
    if (batch > 1) continue;
    const bool same =
        results(backend, config, inputs)["dbias"].bytes == results(backend, config, inputs)["dbias"].bytes;
    CHECK(same);
  }
}

BACKEND_TEST(thin_bias, "A bias with one column, and one for short sequences, get their gradients", "[variants]") {
  const Config config{.head_dim = 32};
  HostTensors inputs = random_inputs(config, Shape{20, 2, 2, 49, 49}, Pass::backward);
  // Without sinks, a bias that is the same for all of a row's keys would have no gradient.
  inputs["sinks"] = tensor_of(DType::f32, {3, 4});
  for (const int columns : {1, 49}) {
    inputs["bias"] = HostTensor::random(config.dtype, {1, 2, 49, columns}, 1);
    check_attention(backend, config, inputs);
  }
}

}  // namespace attnjit::test
