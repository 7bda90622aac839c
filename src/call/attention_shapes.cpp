// The shapes that q, k and the boundaries of sequences demand of the other tensors of attention.
#include <array>

#include "call/shapes.hpp"
#include "call/tensor_checks.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"
#include "support/text.hpp"
#include "tile/layout/layout.hpp"

namespace attnjit::detail {
namespace {

// Kernels count tiles in 32 bits. This limit leaves room for slices, and for the tiles that hang over an edge.
constexpr std::int64_t max_tiles = std::int64_t{1} << 27;
// Works out a call's sizes from q, k and the boundaries of its sequences, and checks each tensor against them.
class Checker {
 public:
  Checker(CallTensors tensors, const attention::Variant& variant, const Config& config)
      : tensors_(tensors),
        q_(entry_of(tensors, TensorId::q)),
        k_(entry_of(tensors, TensorId::k)),
        variant_(variant),
        page_table_(variant.has(TensorId::page_table) ? find(tensors, TensorId::page_table) : nullptr),
        block_size_(config.mask.block_size),
        splits_(config.schedule.splits.value_or(1)),
        packed_queries_(variant.has(TensorId::cu_seqlens_q)),
        packed_keys_(variant.has(TensorId::cu_seqlens_k)),
        batch_(packed_queries_ ? std::max<std::int64_t>(find(tensors, TensorId::cu_seqlens_q)->length(3) - 1, 0)
                               : q_.length(0)),
        queries_(q_.length(1)),
        heads_(q_.length(2)),
        keys_(k_.length(1) * (page_table_ != nullptr ? page_table_->length(3) : 1)),
        kv_heads_(k_.length(2)) {}

  void check_rank(const NamedTensor& tensor) const {
    if (!tensor.info().is_matrix() || tensor.view.shape.rank() == shape_for(tensor).rank()) return;
    const bool of_keys = tensor.info().side == Side::keys;
    const bool packed = of_keys ? packed_keys_ : packed_queries_;
    refuse("{} has shape [{}]; {} {} it needs {} axes: [{}{}, head_dim]", tensor.name, join(tensor.view.shape),
           packed ? "with" : "without", name_of(of_keys ? TensorId::cu_seqlens_k : TensorId::cu_seqlens_q),
           packed ? 3 : 4, packed ? "" : "batch, ", of_keys ? "keys, kv_heads" : "queries, heads");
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
    if (tensor.is(TensorId::found_block_mask)) return check_found_blocks(tensor);
    if (tensor.is(TensorId::key_indices)) return check_key_lists(tensor);
    if (const Dims whole = broadcast_shape(tensor); whole.rank() > 0) return check_broadcast(tensor, whole);
    if (const Dims shape = shape_for(tensor); tensor.view.shape != shape) {
      refuse("{} has shape [{}]; with q [{}], k [{}] and head dims {} and {} it must be [{}]", tensor.name,
             join(tensor.view.shape), join(q_.view.shape), join(k_.view.shape), variant_.head_dim, variant_.head_dim_v,
             join(shape));
    }
    if (tensor.is(TensorId::dbias)) check_bias_gradient(tensor);
  }

 private:
  Dims scores() const { return {batch_, heads_, queries_, keys_}; }

  Dims blocks() const { return {batch_, heads_, ceil_div(queries_, block_size_), ceil_div(keys_, block_size_)}; }

  // Returns whether an axis of the scores may have any length, because the host doesn't know the lengths of packed
  // sequences.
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
    if (count > max_rows)
      refuse("the block mask to fill has shape [{}]; it can have at most 2^30 elements", join(tensor.view.shape));
  }

  void check_key_lists(const NamedTensor& tensor) const {
    const std::int64_t lists = tensor.length(2) == 1 ? 1 : kv_heads_;
    check_shape(tensor, packed_queries_ ? Dims{queries_, lists, -1} : Dims{batch_, queries_, lists, -1});
    if (tensor.length(3) * variant_.index_block > max_length) {
      refuse("each list of {} has room for {} keys; at most 2^28 are allowed", tensor.name,
             tensor.length(3) * variant_.index_block);
    }
    const std::int64_t queries = queries_ * (packed_queries_ ? 1 : batch_);
    if (kv_heads_ + heads_ / tile::square > max_tiles / (queries + batch_ + 2))
      refuse("{} queries with {} heads are too many for a call with {}; split the batch", queries, heads_, tensor.name);
  }

  Dims matrix_shape(const attention::TensorInfo& matrix) const {
    const std::int64_t columns = variant_.columns(matrix.id);
    if (matrix.side == Side::queries)
      return packed_queries_ ? Dims{queries_, heads_, columns} : Dims{batch_, queries_, heads_, columns};
    if (page_table_ != nullptr) return {k_.length(0), k_.length(1), kv_heads_, columns};
    return packed_keys_ ? Dims{keys_, kv_heads_, columns} : Dims{batch_, keys_, kv_heads_, columns};
  }

  // Returns the shape of a tensor that isn't broadcast. The gradient of one that is has its input's shape.
  Dims shape_for(const NamedTensor& tensor) const {
    switch (tensor.info().axes) {
      case Axes::key_matrix:
      case Axes::value_matrix: return matrix_shape(tensor.info());
      case Axes::per_key: return without_last_axes(k_.view.shape, 1);
      case Axes::column_groups: {
        Dims shape = k_.view.shape;
        shape[shape.rank() - 1] = ceil_div(variant_.head_dim_v, attention::descale_group);
        return shape;
      }
      case Axes::pages: return {batch_, tensor.length(3)};
      case Axes::per_query: return packed_queries_ ? Dims{heads_, queries_} : Dims{batch_, heads_, queries_};
      case Axes::boundaries: return {batch_ + 1};
      case Axes::per_sequence: return {batch_};
      case Axes::per_head: return {heads_};
      case Axes::number: return {1};
      default: break;
    }
    const std::optional<TensorId> input = differentiated(tensor.info().id);
    if (!input) internal_error("no shape is known for {}", tensor.name);
    return entry_of(tensors_, *input).view.shape;
  }

  // Returns the shape that a tensor must broadcast to, or a shape with no axes if it isn't one that is broadcast.
  Dims broadcast_shape(const NamedTensor& tensor) const {
    const attention::TensorInfo& info = tensor.info();
    if (tensor.is_output()) return {};
    if (info.axes == Axes::head_planes) return {batch_, info.side == Side::queries ? heads_ : kv_heads_};
    if (info.axes != Axes::scores && info.axes != Axes::blocks) return {};
    Dims whole = info.axes == Axes::blocks ? blocks() : scores();
    for (const int axis : {2, 3}) whole[axis] = is_open(axis) ? -1 : whole[axis];
    return whole;
  }

  void check_bias_gradient(const NamedTensor& tensor) const {
    check_gradient_rows(tensor);
    // The kernel for the bias sums over the batch and the heads in a fixed order.
    for (int axis = variant_.has_bias_kernel() ? 2 : 0; axis < 4 && variant_.deterministic; ++axis) {
      if (tensor.length(axis) == 1 && scores()[axis] > 1) {
        refuse(
            "the gradient of a broadcast bias is added up with atomics, so it can't be deterministic; expand the bias "
            "to [{}], or leave out {}",
            join(scores()), tensor.name);
      }
    }
  }

  CallTensors tensors_;
  const NamedTensor& q_;
  const NamedTensor& k_;
  const attention::Variant& variant_;
  const NamedTensor* page_table_;
  std::int64_t block_size_, splits_;
  bool packed_queries_, packed_keys_;
  std::int64_t batch_, queries_, heads_, keys_, kv_heads_;
};

}  // namespace

void check_attention_shapes(CallTensors tensors, const attention::Variant& variant, const Config& config) {
  const Checker checker(tensors, variant, config);
  for (const TensorId id : {TensorId::q, TensorId::k}) checker.check_rank(entry_of(tensors, id));
  checker.check_sizes();
  for (const NamedTensor& tensor : tensors) {
    if (tensor.is_built_in() && tensor.view.given()) checker.check(tensor);
  }
}

}  // namespace attnjit::detail
