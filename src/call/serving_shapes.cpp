// The shapes that merge and append demand of their tensors.
#include <initializer_list>
#include <limits>

#include "call/shapes.hpp"
#include "call/tensor_checks.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace attnjit::detail {
namespace {

// Checks the shapes of a call's tensors. A tensor that isn't given passes every check.
class Demands {
 public:
  explicit Demands(CallTensors tensors) : tensors_(tensors) {
    for (const NamedTensor& tensor : tensors) {
      const double rows =
          static_cast<double>(tensor.length(0) * tensor.length(1)) * static_cast<double>(tensor.length(2));
      if (tensor.info().is_matrix() && tensor.info().side == Side::queries && rows > max_rows)
        refuse("{} has shape [{}]; it can have at most 2^30 rows", tensor.name, join(tensor.view.shape));
    }
  }

  bool has(TensorId id) const { return find(tensors_, id) != nullptr; }
  const NamedTensor& operator[](TensorId id) const { return entry_of(tensors_, id); }

  // In `wanted`, a length of -1 matches any length.
  void shape(std::initializer_list<TensorId> ids, const Dims& wanted) const {
    for (const TensorId id : ids) {
      if (has(id)) check_shape((*this)[id], wanted);
    }
  }

  void needs(TensorId given, TensorId other) const {
    if (has(given) && !has(other)) refuse("{} is given, but there is no {}", name_of(given), name_of(other));
  }

 private:
  CallTensors tensors_;
};

Dims with_length(Dims shape, int from_end, std::int64_t length) {
  shape[shape.rank() - from_end] = length;
  return shape;
}

// Checks the tensors that say where the new rows go, and returns the number of sequences. Packed rows that are placed
// by their slots count as one sequence.
std::int64_t check_places(const Demands& call) {
  using enum TensorId;
  if (!call.has(slot_mapping)) {
    if (!call.has(seqlens_k)) refuse("seqlens_k is missing; append needs either that or a slot_mapping");
    call.shape({seqlens_k}, {-1});
    const std::int64_t batch = call[seqlens_k].length(3);
    call.shape({cu_seqlens_q}, {batch + 1});
    call.shape({page_table}, {batch, -1});
    call.shape({new_k}, call.has(cu_seqlens_q) ? Dims{-1, -1, -1} : Dims{batch, -1, -1, -1});
    return batch;
  }
  for (const TensorId id : {seqlens_k, cu_seqlens_q, page_table}) {
    if (call.has(id)) refuse("slot_mapping says where each new row goes, so leave out {}", name_of(id));
  }
  if (call.has(cos) && !call.has(positions))
    refuse("a slot doesn't tell a row's position, so a rotary embedding with slot_mapping needs positions");
  // Kernels read a slot's number as an i32 that saturates, and the largest of those must name no slot.
  if (call[k].length(0) * call[k].length(1) > std::numeric_limits<std::int32_t>::max())
    refuse("k has shape [{}]; with slot_mapping it must have under 2^31 slots", join(call[k].view.shape));
  if (call[new_k].view.shape.rank() != 3) call.shape({new_k}, {-1, -1, -1, -1});
  return call[new_k].length(0);
}

void check_token_descales(const Demands& call) {
  using enum TensorId;
  for (const auto& [descale, cache] : {std::pair{k_token_descale, k}, {v_token_descale, v}}) {
    if (call.has(descale) && !is_quantised(call[cache].view.dtype)) {
      refuse("{} is for a cache of an 8-bit type, but {} is {}", name_of(descale), name_of(cache),
             name(call[cache].view.dtype));
    }
    call.shape({descale}, without_last_axes(call[k].view.shape, 1));
  }
}

}  // namespace

void check_merge_shapes(CallTensors tensors) {
  using enum TensorId;
  const Demands call(tensors);
  const Dims& shape = call[o_a].view.shape;
  if (shape.rank() != 3) call.shape({o_a}, {-1, -1, -1, -1});
  call.shape({o_b, o}, shape);
  call.shape({lse_a, lse_b, lse}, shape.rank() == 3 ? Dims{shape[1], shape[0]} : Dims{shape[0], shape[2], shape[1]});
}

void check_append_shapes(CallTensors tensors) {
  using enum TensorId;
  const Demands call(tensors);
  for (const auto& [one, other] :
       {std::pair{cos, sin}, {sin, cos}, {q, cos}, {q, rotated_q}, {rotated_q, q}, {positions, cos}})
    call.needs(one, other);

  const std::int64_t batch = check_places(call);
  const Dims& new_keys = call[new_k].view.shape;
  const std::int64_t kv_heads = call[new_k].length(2);
  const std::int64_t head_dim = call[new_k].length(3);
  call.shape({new_v}, with_length(new_keys, 1, -1));
  call.shape({slot_mapping, positions}, without_last_axes(new_keys, 2));
  call.shape({k}, {call.has(page_table) || call.has(slot_mapping) ? -1 : batch, -1, kv_heads, head_dim});
  call.shape({v}, with_length(call[k].view.shape, 1, call[new_v].length(3)));
  check_token_descales(call);

  call.shape({q}, with_length(new_keys, 2, -1));
  call.shape({rotated_q}, call[q].view.shape);
  call.shape({cos}, {-1, -1});
  const Dims& angles = call[cos].view.shape;
  call.shape({sin}, angles);
  if (call.has(cos) && (angles[0] == 0 || 2 * angles[1] > head_dim))
    refuse("cos has shape [{}]; it needs a row for each position, of at most {} pairs", join(angles), head_dim / 2);
  if (call.has(q) && call[q].length(2) < kv_heads)
    refuse("q has {} heads, fewer than the {} of k", call[q].length(2), kv_heads);
  for (const TensorId descale : {k_descale, v_descale}) {
    if (call.has(descale)) check_broadcast(call[descale], {batch, kv_heads});
  }
}

}  // namespace attnjit::detail
