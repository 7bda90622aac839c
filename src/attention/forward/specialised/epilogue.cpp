#include "attention/forward/specialised/epilogue.hpp"

namespace attnjit::attention {

using tile::SharedTile;

OutputStaging::OutputStaging(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling,
                             const ir::TargetInfo& target) {
  const DType dtype = is_fp8(variant.dtype) ? DType::bf16 : variant.dtype;
  const bool suits_tma =
      variant.is_aligned(TensorId::o) && variant.out_dtype != DType::f32 && tiling.splits == 1 && tiling.block_h == 1;
  const int slab = SharedTile::slab_columns(tiling.block_d, dtype);
  const int spare_slabs =
      std::max(target.shared_bytes - layout.budget(), 0) / SharedTile::bytes({tiling.block_m, slab}, dtype);
  int columns = suits_tma ? std::min(spare_slabs * slab, tiling.block_d) : 0;
  // A tile of another width might be cut into wider slabs than the output is.
  if (columns > 0 && SharedTile::slab_columns(columns, dtype) != slab) columns -= slab;
  if (is_fp8(variant.dtype)) columns = tiling.block_d;
  if (columns == 0) return;
  buffer.emplace(layout, "O", tile::Offset{tiling.block_m, columns}, dtype);
  carries_output = suits_tma;
}

Epilogue::Epilogue(const KernelContext& context, const ForwardState& state, const std::optional<SharedTile>& staging)
    : builder_(context.builder), state_(state) {
  if (!staging) return;
  store_ = [o = MappedTensor(context, TensorId::o, store_box(*staging), Access::write), through = *staging](
               const QueryTile& tile, const tile::RegisterTile& output) {
    start_store(o[tile.head].from_column(tile.first_column), tile.first_query, output, through);
  };
}

void Epilogue::drain() const {
  if (store_) tile::wait_for_stores(builder_);
}

}  // namespace attnjit::attention
