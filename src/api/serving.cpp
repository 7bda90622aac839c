// The public face of the small kernels around forward.
#include <algorithm>

#include "attnjit/append.hpp"
#include "attnjit/merge.hpp"
#include "call/tensor_checks.hpp"
#include "run/executable.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace {

using detail::NamedTensor;
using enum detail::Form;
using enum detail::Role;
using enum detail::Presence;

constexpr double max_rows = 0x1p30;

// What must hold of a call's tensors, by their names. One that is optional and not given passes.
class Demands {
 public:
  explicit Demands(detail::CallTensors tensors) : tensors_(tensors) {
    for (const NamedTensor& tensor : tensors) {
      if (tensor.presence == required && !tensor.view.given()) refuse("{} is missing", tensor.name);
      detail::check_memory(tensor);
      if (tensor.role == output && !tensor.empty()) detail::check_no_overlap(tensor);
      if (static_cast<double>(tensor.length(0) * tensor.length(1)) * static_cast<double>(tensor.length(2)) > max_rows &&
          tensor.form == queries)
        refuse("{} has shape [{}]; it can have at most 2^30 rows", tensor.name, join(tensor.view.shape));
    }
  }

  void types(std::initializer_list<std::string_view> names, std::initializer_list<DType> allowed) const {
    for (const std::string_view each : names) {
      const NamedTensor* tensor = detail::find(tensors_, each);
      if (tensor == nullptr || std::ranges::count(allowed, tensor->view.dtype) > 0) continue;
      refuse("{} is {}; it must be {}", each, name(tensor->view.dtype),
             join(allowed, " or ", [](DType dtype) { return name(dtype); }));
    }
  }

  /// A length of -1 stands for any.
  void shape(std::initializer_list<std::string_view> names, const Dims& wanted) const {
    for (const std::string_view each : names) {
      if (const NamedTensor* tensor = detail::find(tensors_, each)) detail::check_shape(*tensor, wanted);
    }
  }

  void needs(std::string_view given, std::string_view other) const {
    if (detail::find(tensors_, given) != nullptr && detail::find(tensors_, other) == nullptr)
      refuse("{} is given, but there is no {}", given, other);
  }

 private:
  detail::CallTensors tensors_;
};

Dims with_length(Dims shape, int from_end, std::int64_t length) {
  shape[shape.rank() - from_end] = length;
  return shape;
}

void run(const Device& device, detail::Request request, detail::CallTensors tensors, Stream stream) {
  for (const NamedTensor& tensor : tensors) {
    if (tensor.view.given()) request.variant.tensors.emplace(tensor.name, TensorClass{tensor.view.dtype});
  }
  detail::Executable::find(device, request, tensors)->run(tensors, {}, {.stream = stream});
}

void check(const AppendTensors& given, detail::CallTensors tensors) {
  const Demands demands(tensors);
  demands.types({"new_k", "new_v", "q", "rotated_q", "cos", "sin"}, {DType::f16, DType::bf16, DType::f32});
  demands.types({"k", "v"}, {DType::f16, DType::bf16, DType::f32, DType::e4m3, DType::e4m3fnuz});
  demands.types({"seqlens_k", "cu_seqlens_q", "page_table"}, {DType::i32, DType::i64});
  demands.types({"k_descale", "v_descale"}, {DType::f32});
  for (const auto& [one, other] :
       {std::pair{"cos", "sin"}, {"sin", "cos"}, {"q", "cos"}, {"q", "rotated_q"}, {"rotated_q", "q"}})
    demands.needs(one, other);

  demands.shape({"seqlens_k"}, {-1});
  const std::int64_t batch = given.seqlens_k.shape[0];
  demands.shape({"cu_seqlens_q"}, {batch + 1});
  demands.shape({"page_table"}, {batch, -1});
  demands.shape({"new_k"}, given.cu_seqlens_q.given() ? Dims{-1, -1, -1} : Dims{batch, -1, -1, -1});
  demands.shape({"new_v"}, with_length(given.new_k.shape, 1, -1));
  const std::int64_t kv_heads = tensors[0].length(2);
  const std::int64_t head_dim = tensors[0].length(3);
  demands.shape({"k"}, {given.page_table.given() ? -1 : batch, -1, kv_heads, head_dim});
  demands.shape({"v"}, with_length(given.k.shape, 1, tensors[1].length(3)));
  demands.shape({"q"}, with_length(given.new_k.shape, 2, -1));
  demands.shape({"rotated_q"}, given.q.shape);
  demands.shape({"cos"}, {-1, -1});
  demands.shape({"sin"}, given.cos.shape);
  if (given.cos.given() && (given.cos.shape[0] == 0 || 2 * given.cos.shape[1] > head_dim))
    refuse("cos has shape [{}]; it needs a row for each position, of at most {} pairs", join(given.cos.shape),
           head_dim / 2);
  if (const NamedTensor* q = detail::find(tensors, "q"); q != nullptr && q->length(2) < kv_heads)
    refuse("q has {} heads, fewer than the {} of k", q->length(2), kv_heads);
  for (const NamedTensor& tensor : tensors) {
    if (tensor.form == descales && tensor.view.given()) detail::check_broadcast(tensor, {batch, kv_heads});
  }
}

}  // namespace

void merge(const Device& device, const MergeTensors& tensors, const MergeOptions& options) {
  const auto all = std::to_array<NamedTensor>({{"o_a", tensors.o_a, queries},
                                               {"lse_a", tensors.lse_a, rows},
                                               {"o_b", tensors.o_b, queries},
                                               {"lse_b", tensors.lse_b, rows},
                                               {"o", tensors.o, queries, output},
                                               {"lse", tensors.lse, rows, output, optional}});
  const Demands demands(all);
  demands.types({"o_a", "o_b", "o"}, {DType::f16, DType::bf16, DType::f32});
  demands.types({"lse_a", "lse_b", "lse"}, {DType::f32});
  const Dims& shape = tensors.o_a.shape;
  if (shape.rank() != 3) demands.shape({"o_a"}, {-1, -1, -1, -1});
  demands.shape({"o_b", "o"}, shape);
  demands.shape({"lse_a", "lse_b", "lse"},
                shape.rank() == 3 ? Dims{shape[1], shape[0]} : Dims{shape[0], shape[2], shape[1]});
  run(device, detail::Request(detail::Job::merge), all, options.stream);
}

void append(const Device& device, const AppendTensors& tensors, const AppendOptions& options) {
  const auto all = std::to_array<NamedTensor>({{"new_k", tensors.new_k, queries},
                                               {"new_v", tensors.new_v, queries},
                                               {"k", tensors.k, keys, output},
                                               {"v", tensors.v, values, output},
                                               {"seqlens_k", tensors.seqlens_k, lengths},
                                               {"cu_seqlens_q", tensors.cu_seqlens_q, boundaries, input, extra},
                                               {"page_table", tensors.page_table, pages, input, extra},
                                               {"k_descale", tensors.k_descale, descales, input, extra},
                                               {"v_descale", tensors.v_descale, descales, input, extra},
                                               {"cos", tensors.cos, any, input, extra},
                                               {"sin", tensors.sin, any, input, extra},
                                               {"q", tensors.q, queries, input, extra},
                                               {"rotated_q", tensors.rotated_q, queries, output, extra}});
  check(tensors, all);
  if (options.interleaved && !tensors.cos.given()) refuse("interleaved is for a rotary embedding, but there is no cos");
  detail::Request request(detail::Job::append);
  request.variant.interleaved = options.interleaved;
  run(device, std::move(request), all, options.stream);
}

}  // namespace attnjit
