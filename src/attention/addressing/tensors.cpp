#include "attention/addressing/tensors.hpp"

#include <fmt/core.h>

namespace attnjit::attention {
namespace {

enum TensorAxis : std::uint8_t { batch_axis, row_axis, head_axis, column_axis };

// TMA clips a copy only at the end of an axis. So a ragged tensor's map has this many rows, and each sequence is placed
// at the end of them. The map's third axis steps forward to where the sequence ends, in units of a few bytes, and its
// fourth steps back over all the rows. A stride can't be negative, so the fourth goes forward by as much as makes the
// address wrap around at 2⁶⁴.
constexpr int ragged_rows = 1 << 30;
constexpr std::int64_t wrapping_stride = std::int64_t{1} << (64 - 30);

Value accessible(const Rows& rows, Access access) { return access == Access::read ? rows.count : rows.extent; }

// A server may free the pages before the first needed key, which may then hold NaN, and a weight of zero would not hide
// that. So earlier keys are never read: that one is loaded in their place.
Value at_least(const Value& key, const Value& first) { return first.is(0) ? key : max(key, first); }

// Returns the page that holds a key, clamped to the pool, and the key's slot in that page.
std::pair<Value, Value> page_of(const KernelContext& context, const TensorArguments& pool, const Sequence& sequence,
                                const Value& unpadded) {
  const Value key = unpadded + sequence.keys.first;
  const Divisor size(context.builder, "page", TensorArguments(context.program, TensorId::k).shape[row_axis]);
  const Value page = Lookup(context)(TensorId::page_table, {sequence.batch, size.quotient(key)});
  return {max(min(page, pool.shape[batch_axis] - 1), 0), size.remainder(key)};
}

// Returns whether a sequence can end before the tensor's rows do, so that TMA must be told where to clip.
bool is_ragged(const Variant& variant, TensorId tensor) {
  const Side side = describe(tensor).side;
  if (side == Side::queries) return has_ragged_queries(variant);
  return is_packed(variant, side) || is_packed(variant, Side::queries) || variant.has(TensorId::seqlens_k) ||
         variant.has(TensorId::leftpad_k) || variant.looks_up_keys();
}

// Returns the bytes of the widest pieces in which a tensor's rows can be moved: 8, 4, or 0 if neither fits.
Value piece_bytes(const KernelContext& context, TensorId tensor, DType dtype) {
  const TensorArguments host(context.program, tensor);
  const std::int64_t element_bytes = size_of(dtype);
  Value bits = host.data | host.shape[column_axis] * element_bytes;
  for (const int axis : {batch_axis, row_axis, head_axis}) bits = bits | host.strides[axis];
  const Value bytes = select(bits % 8 == 0, 8, select(bits % 4 == 0, 4, 0));
  return context.builder.parameter(fmt::format("{}_piece_bytes", name_of(tensor)),
                                   select(host.strides[column_axis] == element_bytes, bytes, 0));
}

// Returns the matrix that has a row for each place of a list.
tile::GlobalMatrix chosen_rows(tile::GlobalMatrix matrix, const KeyList& list) {
  matrix.row_address = [list, of_key = matrix.row_address](const Value& place, int further) {
    return of_key(list.key_at(place + further), 0);
  };
  matrix.exists = [list, keys = matrix.rows](const Value& place) { return list.key_at(place) < keys; };
  matrix.rows = list.places;
  matrix.row_stride.reset();
  return matrix;
}

}  // namespace

Value first_needed_key(const KernelContext& context, const Sequence& sequence) {
  const Value position = max(sequence.diagonal, 0);
  Value first = 0;
  if (context.variant.window_left) first = max(position - context.number("window_left", ir::Type::i32), 0);
  if (context.variant.chunk) first = max(first, position - position % context.number("chunk", ir::Type::i32));
  return first.is(0) ? first : min(first, max(sequence.keys.count - 1, 0));
}

// The matrix's rows count from the start of the sequence, and not from that of a tile, so they have no phase.
tile::GlobalMatrix interleaved(Head heads, const std::function<tile::GlobalMatrix(const Head&)>& matrix_of) {
  heads.phase = 0;
  tile::GlobalMatrix matrix = matrix_of(heads);
  if (heads.is_single()) return matrix;
  matrix.row_address = [heads, matrix_of](const Value& row, int further) {
    return matrix_of(heads.head_in(row + further)).row_address(heads.query_in(row + further), 0);
  };
  matrix.rows = matrix.rows * heads.together.value();
  matrix.row_stride.reset();
  if (!heads.is_full()) matrix.exists = [heads](const Value& row) { return heads.has_head_in(row); };
  return matrix;
}

Value address_for_key(const KernelContext& context, TensorId tensor, const Head& kv_head, const Value& key,
                      const std::optional<Value>& last) {
  const Sequence& sequence = kv_head.sequence;
  const auto [outer, row] = context.variant.has(TensorId::page_table)
                                ? page_of(context, TensorArguments(context, TensorId::k), sequence,
                                          at_least(key, first_needed_key(context, sequence)))
                                : std::pair{sequence.batch, sequence.keys.first + key};
  std::vector<Value> indices{outer, row, kv_head.index};
  if (last) indices.push_back(*last);
  return TensorArguments(context, tensor).address(indices);
}

Value load_for_key(const KernelContext& context, TensorId tensor, const Head& kv_head, const Value& key,
                   const std::optional<Value>& last) {
  return load_element(context.builder, address_for_key(context, tensor, kv_head, key, last), DType::f32,
                      within(key, kv_head.sequence.keys.count));
}

tile::GlobalMatrix score_plane(const KernelContext& context, TensorId tensor, const Value& batch, const Value& head) {
  const TensorArguments arguments(context, tensor);
  const Sizes sizes = Sizes::in_kernel(context);
  const DType dtype = context.variant.element_type(tensor);
  const auto row_address = [start = arguments.address({batch, head, 0, 0}), stride = arguments.strides[2]](
                               const Value& row, int further) { return start + (row + further) * stride; };
  return {.row_address = row_address,
          .rows = sizes.queries,
          .dtype = dtype,
          .column_stride = arguments.strides[3],
          .row_stride = arguments.strides[2],
          .columns = sizes.keys,
          .found_piece_bytes = piece_bytes(context, tensor, dtype)};
}

StridedTensor::StridedTensor(const KernelContext& context, TensorId tensor, Access access)
    : arguments_(context, tensor),
      side_(describe(tensor).side),
      access_(access),
      dtype_(context.variant.dtype_of(tensor)) {
  const Variant& variant = context.variant;
  if (side_ == Side::keys && variant.has(TensorId::page_table)) pool_context_.emplace(context);
  if (variant.is_aligned(tensor)) {
    arguments_.strides[column_axis] = std::int64_t{size_of(dtype_)};
  } else {
    piece_bytes_ = piece_bytes(context, tensor, dtype_);
  }
  if (variant.columns(tensor) < variant.width(tensor)) columns_ = variant.columns(tensor);
}

tile::GlobalMatrix StridedTensor::operator[](const Head& head) const {
  if (side_ == Side::keys && head.list) return chosen_rows(single(head), *head.list);
  return interleaved(head, [tensor = *this](const Head& one) { return tensor.single(one); });
}

tile::GlobalMatrix StridedTensor::single(const Head& head) const {
  const Rows& rows = head.sequence.rows(side_);
  const Value start = arguments_.address({head.sequence.batch, rows.first, head.index, 0});
  const auto row_address = [start, stride = arguments_.strides[row_axis]](const Value& row, int further) {
    return start + row * stride + further * stride;
  };
  tile::GlobalMatrix matrix{.row_address = row_address,
                            .rows = accessible(rows, access_),
                            .dtype = dtype_,
                            .column_stride = arguments_.strides[column_axis],
                            .row_stride = arguments_.strides[row_axis],
                            .columns = columns_,
                            .found_piece_bytes = piece_bytes_};
  if (!pool_context_) return matrix;
  matrix.row_stride.reset();
  matrix.row_address = [context = *pool_context_, pool = arguments_, head,
                        first = first_needed_key(*pool_context_, head.sequence)](const Value& row, int further) {
    const auto [page, slot] = page_of(context, pool, head.sequence, at_least(row + further, first));
    return pool.address({page, slot, head.index, 0});
  };
  return matrix;
}

MappedTensor::MappedTensor(const KernelContext& context, TensorId tensor, tile::Offset box, Access access,
                           std::string_view suffix)
    : arguments_(context, tensor),
      side_(describe(tensor).side),
      access_(access),
      ragged_(is_ragged(context.variant, tensor)),
      unit_(context.variant.large_pool && side_ == Side::keys ? large_pool_unit : ir::chunk_bytes) {
  const TensorArguments host(context.program, tensor);
  // A tensor map can't have an empty axis, so such an axis gets a length of 1. Kernels never read the row that this
  // invents: see `BlockLists`.
  const auto size = [&](int axis) { return max(host.shape[axis], 1); };
  const int paired = 2 / size_of(context.variant.dtype_of(tensor));
  ir::TensorMap<Value> map{
      .address = host.data,
      .sizes = {context.variant.columns(tensor) / paired, size(row_axis), size(head_axis), size(batch_axis)},
      .strides = {host.strides[row_axis], host.strides[head_axis], host.strides[batch_axis]},
      .box = {box.column / paired, box.row, 1, 1}};
  if (ragged_) {
    constexpr int longest = std::numeric_limits<int>::max();
    map.sizes = {map.sizes[0], ragged_rows, longest, longest};
    map.strides = {map.strides[0], unit_, wrapping_stride - map.strides[0]};
  }
  map_ = {.map = context.builder.tensor_map(fmt::format("{}_map{}", name_of(tensor), suffix), map),
          .box = box,
          .columns = paired};
}

tile::MappedMatrix MappedTensor::operator[](const Head& head) const {
  if (!ragged_) return {map_, {head.index, head.sequence.batch}};
  const Rows& rows = head.sequence.rows(side_);
  return clipped(head.sequence.batch, rows.first, accessible(rows, access_), head.index);
}

tile::MappedMatrix MappedTensor::granule(const KernelContext& context, const Head& head, const Value& first_row) const {
  const int rows = map_.box.row;
  const Sequence& sequence = head.sequence;
  const auto from = [&](const Value& outer, const Value& row, const Value& key) {
    return clipped(outer, row, max(min(sequence.keys.count - key, rows), 0), head.index);
  };
  const Value first_key = head.key_at(first_row);
  if (!context.variant.has(TensorId::page_table))
    return from(sequence.batch, sequence.keys.first + first_key, first_key);
  const Value key = at_least(first_key, first_needed_key(context, sequence) / rows * rows);
  const auto [page, slot] = page_of(context, arguments_, sequence, key);
  return from(page, slot, key);
}

tile::MappedMatrix MappedTensor::clipped(const Value& batch, const Value& first, const Value& count,
                                         const Value& head) const {
  const Value end = arguments_.address({batch, first + count, head, 0}) - arguments_.data;
  return {map_, {narrow(end / unit_), ragged_rows}, {.row = ragged_rows - count}};
}

Value RowTensor::load(const std::vector<Value>& indices, const Value& condition) const {
  return builder_->load_global(arguments_.address(indices), ir::Type::f32, sizeof(float), condition & given())[0];
}

void RowTensor::store(const std::vector<Value>& indices, const Value& number, const Value& condition) const {
  builder_->store_global(arguments_.address(indices), {number}, sizeof(float), condition & given());
}

}  // namespace attnjit::attention
