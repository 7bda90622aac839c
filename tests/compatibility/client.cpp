// A program as a user of release 0.1 wrote it. It must keep building and passing, so it is never edited.
#include <attnjit/attnjit.h>

#include <cmath>
#include <cstdio>
#include <stdexcept>

#include <attnjit/attnjit.hpp>

namespace {

using namespace attnjit;

void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

class Memory {
 public:
  explicit Memory(const Device& device) : device_(device) {}

  Tensor filled(DType dtype, const Dims& shape, float value) {
    std::vector<char> bytes(contiguous_strides(shape)[0] * shape[0] * size_of(dtype));
    for (std::size_t at = 0; at < bytes.size(); at += size_of(dtype)) write_element(&bytes[at], dtype, value);
    const Buffer& buffer = buffers_.emplace_back(device_.allocate(bytes.size()));
    device_.upload(buffer.data(), bytes.data(), bytes.size());
    return Tensor::contiguous(buffer.data(), dtype, shape);
  }

  bool starts_with(const Tensor& tensor, float value) const {
    std::array<char, 8> element{};
    device_.download(element.data(), tensor.data, size_of(tensor.dtype));
    return std::abs(read_element(element.data(), tensor.dtype) - value) < 0.01F * value;
  }

 private:
  Device device_;
  std::vector<Buffer> buffers_;
};

void attend(const Device& device) {
  Memory memory(device);
  const auto matrix = [&](float value) { return memory.filled(DType::bf16, {1, 40, 2, 32}, value); };
  const auto [q, k, v, o, dv] = std::array{matrix(0), matrix(1), matrix(3), matrix(0), matrix(0)};
  const Tensor lse = memory.filled(DType::f32, {1, 2, 40}, 0);
  const Config config{
      .dtype = parse_dtype("bfloat16"),
      .head_dim = 32,
      .head_dim_v = 32,
      .mask = {.causal = false, .align = Align::top_left, .window = {.left = 99, .right = 7}, .chunk = 64},
      .mask_function = "kv >= 0",
      .scale = 0.5F,
      .softcap = 30,
      .score_function = "score + gain[h]",
      .dropout = 0,
      .deterministic = true,
      .schedule = {.kind = ScheduleKind::cooperative, .block_m = 64, .block_n = 64, .warps = 4, .stages = 1}};
  const Extras extras{.tensors = {{"gain", memory.filled(DType::f32, {2}, 1)}}};
  const ForwardTensors tensors{.q = q, .k = k, .v = v, .o = o, .lse = lse, .extras = extras};
  const ForwardPlan plan = ForwardPlan::compile(device, config, classify(tensors));
  const Buffer workspace = device.allocate(plan.workspace_size(tensors));
  plan.run(tensors, {.stream = nullptr, .workspace = {workspace.data(), workspace.size()}, .seed = 0, .offset = 0});
  expect(memory.starts_with(o, 3) && memory.starts_with(lse, 1 + std::log(8.0F)), "forward");
  expect(plan.schedule().block_m == 64, "the schedule");

  backward(device, config,
           {.q = q,
            .k = k,
            .v = v,
            .o = o,
            .lse = lse,
            .dout = matrix(1),
            .dq = matrix(0),
            .dk = matrix(0),
            .dv = dv,
            .extras = extras});
  float weight = 7.0F / 40;
  for (int keys = 8; keys <= 40; ++keys) weight += 1.0F / static_cast<float>(keys);
  expect(memory.starts_with(dv, weight), "backward");

  const Tensor merged = matrix(0);
  merge(device, {.o_a = o, .lse_a = lse, .o_b = k, .lse_b = lse, .o = merged});
  expect(memory.starts_with(merged, 2), "merge");
  append(device, {.new_k = v, .new_v = v, .k = merged, .v = dv, .seqlens_k = memory.filled(DType::i32, {1}, 40)},
         {.stream = nullptr, .interleaved = false});
  expect(memory.starts_with(merged, 3), "append");
  const Tuning tuning =
      tune(device, config, tensors, {.stream = nullptr, .max_trials = 1, .progress = [](const Trial&) {}});
  expect(tuning.schedule == parse_schedule(to_string(plan.schedule())), "tune");
}

void look_around(const Device& device) {
  const Code code = generate({.head_dim = 64}, Pass::backward, Target::parse("H100"),
                             {.strides = Strides::any, .length = Length::short_rows});
  expect(code.language() == "ptx" && !code.text().empty() && !code.ir().empty() && !code.kernels().empty(), "generate");
  expect(!Device::list().empty() && !Target::all().empty() && !version().empty(), "lists");
  warm(device, std::vector{PlanRequest({.head_dim = 16}, Pass::forward)});
  expect(!plans_requested().empty(), "requests");
  try {
    forward(device, {.head_dim = 0}, {});
    expect(false, "a refusal");
  } catch (const UsageError& error) {
    expect(*error.what() != 0, "a message");
  }
}

// The C structs as their bytes were.
void call_c() {
  struct OldTensor {
    std::size_t size;
    const char* name;
    void* data;
    std::int32_t dtype, rank;
    const std::int64_t *shape, *strides;
  };
  struct OldConfig {
    std::size_t size;
    std::int32_t causal, top_left;
    const std::int32_t* window;
    std::int32_t chunk, block_size;
    const float* scale;
    float softcap, dropout;
    const char *score_function, *mask_function;
    std::int32_t deterministic, batch_invariant;
    const char* schedule;
  };
  const std::array<std::int64_t, 4> shape{1, 2, 1, 1};
  std::array<float, 2> zeros{};
  std::array<float, 2> v{2, 4};
  std::array<float, 2> o{};
  const auto f32 = [&](const char* name, void* data) {
    return OldTensor{sizeof(OldTensor), name, data, 3, 4, shape.data(), nullptr};
  };
  const std::array tensors{f32("q", zeros.data()), f32("k", zeros.data()), f32("v", v.data()), f32("o", o.data())};
  const OldConfig config{sizeof config, 1, 0, nullptr, 0, 0, nullptr, 0, 0, nullptr, "kv >= 0", 0, 0, "stages=1"};
  attnjit_device* device = nullptr;
  expect(attnjit_device_open("sim:sm_80", nullptr, &device) == 0, "attnjit_device_open");
  const attnjit_status status =
      attnjit_forward(device, reinterpret_cast<const attnjit_config*>(&config),
                      reinterpret_cast<const attnjit_tensor*>(tensors.data()), tensors.size(), nullptr);
  attnjit_device_close(device);
  expect(status == 0 && std::abs(o[0] - 2) + std::abs(o[1] - 3) < 1e-4F, "attnjit_forward");
}

}  // namespace

int main() try {
  const Device device = Device::open();
  attend(device);
  look_around(device);
  call_c();
  std::printf("passed on %s\n", device.info().name.c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "failed: %s\n", error.what());
  return 1;
}
