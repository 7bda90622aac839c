#include "tile/layout/shared_tile.hpp"

#include "support/error.hpp"

namespace attnjit::tile {
namespace {

// Splits a coordinate into a varying part and a constant multiple of `period`.
std::pair<Value, int> split_periods(const Value& coordinate, int period) {
  const int periods = static_cast<int>(ir::split_constant(coordinate).second) / period;
  return {coordinate - periods * period, periods * period};
}

}  // namespace

SharedTile::SharedTile(ir::Builder& builder, const Buffer& buffer)
    : start_(buffer.slot.allocate(builder)),
      dtype_(buffer.dtype),
      stages_(buffer.stages),
      slab_columns_(slab_columns(buffer.extent.column / buffer.column_groups, dtype_)),
      granule_bytes_(ir::chunk_bytes * builder.target().banks / 32),
      flipped_bit_(builder.target().has(ir::Feature::wmma) ? 64 : 0),
      steps_late_(builder.target().vendor == ir::Vendor::amd),
      whole_(buffer.extent),
      extent_(buffer.extent) {
  ensure(whole_.row % ir::matrix_size == 0 && slab_columns_ >= 16, "a shared tile can't be {}x{}", whole_.row,
         whole_.column);
}

SharedTile SharedTile::for_transposing(ir::Builder& builder, Buffer buffer) {
  const ir::TargetInfo& target = builder.target();
  const bool of_floats = buffer.dtype == DType::f32 && target.has(ir::Feature::mfma);
  if (!of_floats && !gathers_columns(target, buffer.dtype)) return {builder, buffer};
  buffer.extent = buffer.extent.transposed();
  SharedTile tile(builder, buffer);
  // An MFMA's 16-bit operand is half a chunk from each of 16 rows.
  if (!of_floats && target.has(ir::Feature::mfma)) tile.flipped_bit_ = ir::chunk_bytes / 2;
  return tile.transposed();
}

SharedTile SharedTile::stage(const Value& index) const {
  SharedTile view = *this;
  view.start_ = start_ + index * bytes();
  return view;
}

SharedTile SharedTile::columns(const Value& first, int count) const {
  SharedTile view = *this;
  view.start_ = start_ + first / slab_columns_ * slab_bytes();
  view.extent_.column = count;
  return view;
}

SharedTile SharedTile::rows(const Value& first, int count) const {
  SharedTile view = *this;
  view.start_ = start_ + first * row_bytes();
  view.extent_.row = count;
  return view;
}

SharedTile SharedTile::transposed() const {
  SharedTile view = *this;
  view.transposed_ = !transposed_;
  return view;
}

Value SharedTile::offset_of(const Value& row, const Value& column, bool swizzled) const {
  const Value in_slab = row * row_bytes() + column % slab_columns() * size_of(dtype_);
  const Value flip = flipped_bit_ == 0 ? 0 : (row & ir::matrix_size) * (flipped_bit_ / ir::matrix_size);
  return column / slab_columns() * slab_bytes() +
         (swizzled ? ir::swizzle(in_slab, row_bytes(), granule_bytes_) ^ flip : in_slab);
}

// Adding a constant that causes no carry is an XOR, which commutes with the swizzle. So one swizzled address in a
// register serves a whole row, or even a whole square.
ir::SharedAddress SharedTile::locate(const Point& at, bool swizzled) const {
  const Point stored = transposed_ ? at.transposed() : at;
  const auto [row, more_rows] = split_periods(stored.row, flipped_bit_ == 0 ? ir::matrix_size : square);
  const auto [column, more_columns] = split_periods(stored.column, slab_columns());
  const int further = more_rows * row_bytes() + more_columns / slab_columns() * slab_bytes();
  const auto [lane_column, across] = ir::split_constant(column);
  if (!swizzled || (possible_bits(lane_column) & across) != 0)
    return start_ + (offset_of(row, column, swizzled) + further);

  const auto [lane_row, down] = ir::split_constant(row);
  if (!steps_late_ || (possible_bits(lane_row) & down) != 0)
    return start_ + ((offset_of(row, lane_column, true) ^ static_cast<int>(across * size_of(dtype_))) + further);

  constexpr int line_bytes = 128;
  const auto [stage, buffer] = ir::split_constant(start_.address);
  const Value step = offset_of(static_cast<int>(down), static_cast<int>(across), true);
  const Value varying = (stage + offset_of(lane_row, lane_column, true)) ^ (step % line_bytes);
  return {start_.buffer, varying + ((step & -line_bytes) + static_cast<int>(buffer) + further)};
}

ir::SharedAddress SharedTile::address(const Point& at) const { return locate(at, true); }
ir::SharedAddress SharedTile::unswizzled_address(const Point& at) const { return locate(at, false); }

// The swizzle is its own inverse.
Value SharedTile::column_stored_at(const Point& at) const {
  const Value row = split_periods(at.row, ir::matrix_size).first;
  return ir::swizzle(row * row_bytes() + at.column * size_of(dtype_), row_bytes(), granule_bytes_) % row_bytes() /
         size_of(dtype_);
}

Value SharedTile::descriptor(const Point& at, bool along_rows) const {
  const auto [varying, constant] = ir::split_constant(unswizzled_address(at).address);
  const Value chunks = (varying & ir::MatrixDescriptor::address_mask) / ir::chunk_bytes;
  ir::FunctionBuilder& builder = *chunks.builder();
  using Format = ir::MatrixDescriptor::Format;
  const Format format = builder.target().has(ir::Feature::tensor_memory) ? Format::tcgen05 : Format::wgmma;
  // Only an operand with k down its rows has a use for the distance between slabs. For any other, NVIDIA's own kernels
  // give tcgen05 one chunk there.
  const int slab = format == Format::tcgen05 && along_rows ? ir::chunk_bytes : slab_bytes();
  const std::uint64_t bits = ir::MatrixDescriptor{.address = static_cast<int>(constant),
                                                  .slab_bytes = slab,
                                                  .group_bytes = ir::matrix_size * row_bytes(),
                                                  .row_bytes = row_bytes()}
                                 .encode(format);
  // A descriptor takes two of the few uniform registers, but only one instruction to make. So it is emitted anew at
  // each use, and not shared as a common subexpression.
  const Value low = builder.emit(ir::Op::add, {ir::Type::i32}, {chunks, static_cast<int>(bits)})[0];
  return concatenate(low, static_cast<int>(bits >> 32));
}

}  // namespace attnjit::tile
