// A decode loop from one captured graph: append a token to a paged cache, then attend to all of it.
//
// With q = 0 every key has the same weight. Token n's value is n, so the output of step n is the mean of 0 to n.
#include <cmath>
#include <cstdio>
#include <vector>

#include "graph.hpp"
#include <attnjit/attnjit.hpp>

namespace {

using attnjit::DType;

// A tensor with its own device memory.
class Array {
 public:
  Array(const attnjit::Device& device, DType dtype, const attnjit::Dims& shape) : device_(device) {
    host_.resize(attnjit::contiguous_strides(shape)[0] * shape[0] * size_of(dtype));
    buffer_ = device.allocate(host_.size());
    view = attnjit::Tensor::contiguous(buffer_.data(), dtype, shape);
  }

  void fill(float first, float step = 0) {
    for (std::size_t at = 0; at < host_.size(); at += size_of(view.dtype), first += step)
      write_element(&host_[at], view.dtype, first);
    device_.upload(view.data, host_.data(), host_.size());
  }

  float last() {
    device_.download(host_.data(), view.data, host_.size());
    return read_element(&host_[host_.size() - size_of(view.dtype)], view.dtype);
  }

  attnjit::Tensor view;

 private:
  attnjit::Device device_;
  attnjit::Buffer buffer_;
  std::vector<std::byte> host_;
};

}  // namespace

int main() try {
  constexpr int heads = 8;
  constexpr int kv_heads = 2;
  constexpr int head_dim = 64;
  constexpr int page_size = 16;
  constexpr int pages = 20;
  const auto device = attnjit::Device::open();

  Array q(device, DType::f16, {1, 1, heads, head_dim});
  Array o(device, DType::f16, q.view.shape);
  Array token(device, DType::f16, {1, 1, kv_heads, head_dim});
  Array k(device, DType::f16, {pages, page_size, kv_heads, head_dim});
  Array v(device, DType::f16, k.view.shape);
  Array page_table(device, DType::i32, {1, pages});
  Array length(device, DType::i32, {1});
  q.fill(0);
  page_table.fill(pages - 1, -1);
  length.fill(0);

  const attnjit::AppendTensors fresh{.new_k = token.view,
                                     .new_v = token.view,
                                     .k = k.view,
                                     .v = v.view,
                                     .seqlens_k = length.view,
                                     .page_table = page_table.view};
  const attnjit::ForwardTensors tensors{.q = q.view,
                                        .k = k.view,
                                        .v = v.view,
                                        .o = o.view,
                                        .extras = {.seqlens_k = length.view, .page_table = page_table.view}};

  // Both calls are compiled before the graph is captured. The workspace's size depends on how many keys the page table
  // has room for, and not on the lengths, so one workspace serves every step.
  attnjit::append(device, fresh);
  const auto plan =
      attnjit::ForwardPlan::compile(device, {.dtype = DType::f16, .head_dim = head_dim}, classify(tensors));
  const attnjit::Buffer workspace = device.allocate(plan.workspace_size(tensors));
  const example::Graph step(device, [&](attnjit::Stream stream) {
    attnjit::append(device, fresh, {.stream = stream});
    plan.run(tensors, {.stream = stream, .workspace = {workspace.data(), workspace.size()}});
  });

  int wrong = 0;
  for (int count = 1; count <= pages * page_size; ++count) {
    const auto n = static_cast<float>(count - 1);
    token.fill(n);
    length.fill(n + 1);
    step.replay();
    wrong += std::abs(o.last() - n / 2) < 0.1F ? 0 : 1;
  }
  std::printf("on %s, %d steps ended with a mean of %g; %d were wrong\n", device.info().name.c_str(), pages * page_size,
              o.last(), wrong);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
