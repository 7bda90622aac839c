// Loading a block of keys or values with a team's own loads, from a cache that may keep each row in several tensors.
#pragma once

#include "attention/addressing/tensors.hpp"

namespace attnjit::attention {

/// The rows of k or v for one KV head, from one column on.
class CacheRows {
 public:
  CacheRows(const KernelContext& context, TensorId tensor, const Head& kv_head, const Value& first_column = 0);

  /// Returns the type of the tile that `start_load` fills. A composite row is converted as it is loaded.
  static DType loaded_type(const Variant& variant) {
    return variant.has_composite_keys() ? variant.dtype : variant.kv_dtype;
  }

  /// Starts to fill `to` with the rows from `first_row` on. They have arrived with the next group of `Queue::copies`.
  void start_load(const tile::Team& team, const tile::SharedTile& to, const Value& first_row,
                  tile::HeldChunks* held = nullptr) const;

  tile::GlobalMatrix matrix;

 private:
  Value descale_at(const tile::Point& at) const;

  KernelContext context_;
  Head kv_head_;
  Value first_column_;
  bool has_rope_;
};

}  // namespace attnjit::attention
