// Whether the tensors of forward or backward suit each other, and a plan.
#include <array>

#include "call/call.hpp"
#include "call/request.hpp"
#include "call/tensor_checks.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"
#include "support/text.hpp"
#include "tile/layout/layout.hpp"

namespace attnjit::detail {
namespace {

// Kernels count tiles in 32 bits, with room for slices and for the tiles that hang over an edge.
constexpr std::int64_t max_tiles = std::int64_t{1} << 27;
constexpr std::int64_t max_gradient_rows = std::int64_t{1} << 30;

void check_gradient_rows(const NamedTensor& tensor) {
  if (tensor.length(0) * tensor.length(1) <= max_gradient_rows / std::max<std::int64_t>(tensor.length(2), 1)) return;
  refuse("{} has shape [{}]; a gradient can have at most 2^30 rows", tensor.name, join(tensor.view.shape));
}

void check_type(const NamedTensor& tensor, DType dtype, const attention::Variant& variant) {
  std::array allowed{DType::f32, DType::f32};
  if (tensor.is_matrix()) allowed.fill(variant.dtype_of(tensor.name));
  if (tensor.form == Form::boundaries || tensor.form == Form::lengths || tensor.form == Form::pages)
    allowed = {DType::i32, DType::i64};
  if (tensor.form == Form::bias) allowed[0] = natural_output(variant.q_dtype);
  if (tensor.form == Form::bias && tensor.role == Role::output) allowed.fill(variant.tensors.at("bias").dtype);
  if (tensor.form == Form::mask) allowed.fill(DType::boolean);
  if (tensor.form == Form::blocks) allowed = {DType::i32, tensor.role == Role::input ? DType::boolean : DType::i32};
  if (tensor.form == Form::counter) allowed.fill(DType::i64);
  if (dtype == allowed[0] || dtype == allowed[1]) return;
  refuse("{} is {}; it must be {}{}", tensor.name, name(dtype), name(allowed[0]),
         allowed[0] == allowed[1] ? "" : fmt::format(" or {}", name(allowed[1])));
}

// Each input is followed by its gradient's place.
void check_indexed(CallTensors tensors, const IndexedClasses& planned) {
  auto wanted = planned.begin();
  bool same = true;
  for (const NamedTensor* tensor = tensors.data(); tensor != tensors.data() + tensors.size(); ++tensor) {
    if (tensor->presence != Presence::indexed || tensor->role == Role::output || !tensor->view.given()) continue;
    const ConstTensor& view = tensor->view;
    const NamedTensor& gradient = tensor[1];
    same = same && wanted != planned.end() && wanted->first == tensor->name &&
           wanted->second == IndexedClass{view.dtype, view.shape.rank(), gradient.view.given()};
    if (same) ++wanted;
    if (!same || !gradient.view.given()) continue;
    if (gradient.view.dtype != view.dtype || gradient.view.shape != view.shape) {
      refuse("the gradient of {} must be {} of shape [{}], as that tensor is", tensor->name, name(view.dtype),
             join(view.shape));
    }
    check_gradient_rows(gradient);
    if (!gradient.empty()) check_no_overlap(gradient);
  }
  if (!same || wanted != planned.end())
    refuse("the functions' tensors aren't those that this plan was made for; compile one for classify(tensors)");
}

// The sizes that q, k and the boundaries of sequences give a call, and what they demand of each tensor.
class Checker {
 public:
  Checker(CallTensors tensors, const attention::Variant& variant, const Config& config)
      : tensors_(tensors),
        variant_(variant),
        page_table_(variant.has("page_table") ? find(tensors, "page_table") : nullptr),
        block_size_(config.mask.block_size),
        splits_(config.schedule.splits.value_or(1)),
        packed_queries_(variant.has("cu_seqlens_q")),
        packed_keys_(variant.has("cu_seqlens_k")),
        batch_(packed_queries_ ? std::max<std::int64_t>(find(tensors, "cu_seqlens_q")->length(3) - 1, 0)
                               : tensors[0].length(0)),
        queries_(tensors[0].length(1)),
        heads_(tensors[0].length(2)),
        keys_(tensors[1].length(1) * (page_table_ != nullptr ? page_table_->length(3) : 1)),
        kv_heads_(tensors[1].length(2)) {}

  void check_rank(const NamedTensor& tensor) const {
    if (!tensor.is_matrix() || tensor.view.shape.rank() == shape_for(tensor).rank()) return;
    const bool of_keys = tensor.form >= Form::keys;
    const bool packed = of_keys ? packed_keys_ : packed_queries_;
    refuse("{} has shape [{}]; {} cu_seqlens_{} it needs {} axes: [{}{}, head_dim]", tensor.name,
           join(tensor.view.shape), packed ? "with" : "without", of_keys ? 'k' : 'q', packed ? 3 : 4,
           packed ? "" : "batch, ", of_keys ? "keys, kv_heads" : "queries, heads");
  }

  void check_sizes() const {
    if (heads_ > 0 && (kv_heads_ == 0 || heads_ % kv_heads_ != 0))
      refuse("q has {} heads and k has {}; the heads of k and v must divide those of q", heads_, kv_heads_);
    if (keys_ > max_length)
      refuse("the page table has room for {} keys in a sequence; at most 2^28 are allowed", keys_);
    if (splits_ > 1 && heads_ > max_tiles / splits_ / (queries_ * (packed_queries_ ? 1 : batch_) + batch_ + 2)) {
      refuse("{} splits of so many queries are over 2^27 rows in all; use fewer splits", splits_);
    }
    const std::int64_t rows = std::max(queries_ * (packed_queries_ ? 1 : batch_),
                                       page_table_ != nullptr ? 0 : keys_ * (packed_keys_ ? 1 : batch_));
    if (std::max(heads_, kv_heads_) > max_tiles / (rows / tile::square + batch_ + 2)) {
      refuse("{} sequences with {} heads and {} rows are over 2^31 rows in all; split the batch", batch_, heads_,
             std::max(queries_, keys_));
    }
  }

  void check(const NamedTensor& tensor) const {
    check_rank(tensor);
    check_type(tensor, tensor.view.dtype, variant_);
    if (tensor.form == Form::blocks && tensor.role == Role::output) return check_found_blocks(tensor);
    if (const Dims whole = broadcast_shape(tensor); whole.rank() > 0) return check_broadcast(tensor, whole);
    if (const Dims shape = shape_for(tensor); tensor.view.shape != shape) {
      refuse("{} has shape [{}]; with q [{}], k [{}] and head dims {} and {} it must be [{}]", tensor.name,
             join(tensor.view.shape), join(tensors_[0].view.shape), join(tensors_[1].view.shape), variant_.head_dim,
             variant_.head_dim_v, join(shape));
    }
    if (tensor.role == Role::output && !tensor.empty()) check_no_overlap(tensor);
    if (tensor.form == Form::bias) check_bias_gradient(tensor);
  }

 private:
  Dims scores() const { return {batch_, heads_, queries_, keys_}; }

  Dims blocks() const { return {batch_, heads_, ceil_div(queries_, block_size_), ceil_div(keys_, block_size_)}; }

  // The host doesn't know the lengths of packed sequences.
  bool is_open(int axis) const { return (axis == 2 && packed_queries_) || (axis == 3 && packed_keys_); }

  void check_found_blocks(const NamedTensor& tensor) const {
    bool fits = tensor.view.shape.rank() == 4;
    double count = 1;
    for (int axis = 0; axis < 4; count *= static_cast<double>(tensor.length(axis++))) {
      fits &= tensor.length(axis) == blocks()[axis] || (axis == 1 && tensor.length(1) == 1) ||
              (is_open(axis) && tensor.length(axis) < blocks()[axis]);
    }
    if (!fits)
      refuse("the block mask to fill has shape [{}]; it must be [{}], or have one head", join(tensor.view.shape),
             join(blocks()));
    if (count > max_gradient_rows)
      refuse("the block mask to fill has shape [{}]; it can have at most 2^30 elements", join(tensor.view.shape));
    if (!tensor.empty()) check_no_overlap(tensor);
  }

  Dims shape_for(const NamedTensor& tensor) const {
    const auto batched = [&](bool packed, std::int64_t rows, std::int64_t heads) {
      const std::int64_t columns = variant_.columns(tensor.name);
      return packed ? Dims{rows, heads, columns} : Dims{batch_, rows, heads, columns};
    };
    switch (tensor.form) {
      case Form::queries:
      case Form::outputs: return batched(packed_queries_, queries_, heads_);
      case Form::keys:
      case Form::values:
        if (page_table_ == nullptr) return batched(packed_keys_, keys_, kv_heads_);
        return {tensors_[1].length(0), tensors_[1].length(1), kv_heads_, variant_.columns(tensor.name)};
      case Form::pages: return {batch_, tensor.length(3)};
      case Form::rows: return packed_queries_ ? Dims{heads_, queries_} : Dims{batch_, heads_, queries_};
      case Form::boundaries: return {batch_ + 1};
      case Form::lengths: return {batch_};
      case Form::bias: return find(tensors_, "bias")->view.shape;
      case Form::heads: return {heads_};
      default: return {1};
    }
  }

  // No axes if the tensor isn't broadcast.
  Dims broadcast_shape(const NamedTensor& tensor) const {
    if (tensor.form == Form::slopes) return {batch_, heads_};
    if (tensor.form == Form::descales) return {batch_, kv_heads_};
    if (tensor.role == Role::output ||
        (tensor.form != Form::bias && tensor.form != Form::mask && tensor.form != Form::blocks))
      return {};
    Dims whole = tensor.form == Form::blocks ? blocks() : scores();
    for (const int axis : {2, 3}) whole[axis] = is_open(axis) ? -1 : whole[axis];
    return whole;
  }

  void check_bias_gradient(const NamedTensor& tensor) const {
    check_gradient_rows(tensor);
    for (int axis = 0; axis < 4 && variant_.deterministic; ++axis) {
      if (tensor.length(axis) == 1 && scores()[axis] > 1) {
        refuse(
            "the gradient of a broadcast bias is added up with atomics, so it can't be deterministic; expand the bias "
            "to [{}], or leave out {}",
            join(scores()), tensor.name);
      }
    }
  }

  CallTensors tensors_;
  const attention::Variant& variant_;
  const NamedTensor* page_table_;
  std::int64_t block_size_, splits_;
  bool packed_queries_, packed_keys_;
  std::int64_t batch_, queries_, heads_, keys_, kv_heads_;
};

void check_class(const NamedTensor& tensor, CallTensors all, const attention::Variant& variant) {
  const TensorClass given = classify(tensor, all);
  const TensorClass planned = tensor.is_matrix()
                                  ? TensorClass{variant.dtype_of(tensor.name),
                                                variant.is_aligned(tensor.name) ? Strides::aligned : Strides::any}
                                  : variant.tensors.find(tensor.name)->second;
  if (planned.strides == Strides::aligned && given.strides != Strides::aligned) {
    if (tensor.form == Form::pages)
      refuse(
          "this plan needs pages that are multiples of 16 keys, in pools under 16 GiB; compile one for "
          "classify(tensors)");
    refuse(
        "{} starts at {} with strides [{}], but this plan needs contiguous rows at multiples of 16 bytes; compile one "
        "for classify(tensors)",
        tensor.name, tensor.view.data, join(tensor.view.strides));
  }
  if (given.dtype != planned.dtype || (planned.one_row && !given.one_row)) {
    refuse("{} is {} of shape [{}], unlike the one that this plan was made for; compile one for classify(tensors)",
           tensor.name, name(given.dtype), join(tensor.view.shape));
  }
}

}  // namespace

void check_classes(CallTensors signature, const attention::Variant& variant) {
  std::size_t known = 0;
  for (const NamedTensor& tensor : signature) {
    if (tensor.presence == Presence::indexed || !variant.has(tensor.name)) continue;
    if (!tensor.is_matrix()) check_type(tensor, variant.tensors.find(tensor.name)->second.dtype, variant);
    ++known;
  }
  for (const auto& [name, tensor] : variant.indexed) known += tensor.has_gradient ? 2 : 1;
  if (known != variant.tensors.size())
    refuse("the problem's class names a tensor that this pass doesn't take; use classify(tensors)");
}

void validate(CallTensors tensors, const attention::Variant& variant, const Config& config) {
  const auto absent = [](const NamedTensor& tensor) {
    return tensor.presence != Presence::required && !tensor.view.given() && tensor.view.data == nullptr;
  };
  for (const NamedTensor& tensor : tensors) {
    if (!absent(tensor)) check_memory(tensor);
    if (tensor.presence != Presence::extra) continue;
    if (!absent(tensor) && !tensor.view.given())
      refuse("{} has data but no shape; a single number has shape [1]", tensor.name);
    if (variant.has(tensor.name) == absent(tensor)) {
      refuse("this plan was made {} {}; compile one for classify(tensors)", absent(tensor) ? "with" : "without",
             tensor.name);
    }
  }
  check_indexed(tensors, variant.indexed);
  const Checker checker(tensors, variant, config);
  for (const NamedTensor& tensor : tensors.first(2)) checker.check_rank(tensor);
  checker.check_sizes();
  for (const NamedTensor& tensor : tensors) {
    if (absent(tensor) || tensor.presence == Presence::indexed) continue;
    checker.check(tensor);
    if (tensor.form != Form::rows) check_class(tensor, tensors, variant);
  }
}

}  // namespace attnjit::detail
