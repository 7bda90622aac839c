#include "attention/addressing/cache_rows.hpp"

#include "tile/copy/scaled_load.hpp"

namespace attnjit::attention {

CacheRows::CacheRows(const KernelContext& context, TensorId tensor, const Head& kv_head, const Value& first_column)
    : matrix(StridedTensor(context, tensor)[kv_head].from_column(first_column)),
      context_(context),
      kv_head_(kv_head),
      first_column_(first_column),
      has_rope_(tensor == TensorId::k && context.variant.has(TensorId::k_rope)) {
  matrix.evict_first = context.tiling.uses(Switch::evict_first);
}

// The columns that pad a row take the descale of its last group.
Value CacheRows::descale_at(const tile::Point& at) const {
  if (!context_.variant.has(TensorId::kv_group_descale)) return 1.0F;
  const Value group = min(first_column_ + at.column, context_.variant.head_dim_v - 1) / descale_group;
  return load_for_key(context_, TensorId::kv_group_descale, kv_head_, kv_head_.key_at(at.row), group);
}

void CacheRows::start_load(const tile::Team& team, const tile::SharedTile& to, const Value& first_row,
                           tile::HeldChunks* held) const {
  const Variant& variant = context_.variant;
  const tile::SharedTile own = has_rope_ ? to.columns(0, variant.width(TensorId::k)) : to;
  if (to.dtype() == matrix.dtype) {
    tile::start_load(team, own, matrix, first_row, held);
  } else {
    load_scaled(team, own, matrix, first_row, std::bind_front(&CacheRows::descale_at, this));
  }
  if (!has_rope_) return;
  tile::start_load(team, to.columns(variant.width(TensorId::k), variant.width(TensorId::k_rope)),
                   StridedTensor(context_, TensorId::k_rope)[kv_head_], first_row);
}

}  // namespace attnjit::attention
