#include "attention/backward/common/key_results.hpp"

#include "tile/copy/register_image.hpp"

namespace attnjit::attention {

void KeyResults::store(const KeyTile& tile, const tile::RegisterTile& sums, PartSums::Gradient which,
                       int first_column) const {
  const KernelContext& context = tiles_.context;
  const Features& features = tiles_.features;
  const PartSums& parts = tiles_.part_sums;
  const int keys = context.tiling.block_n;
  sums.scale(which == PartSums::dk ? features.score_function.uniform_slope() : features.dropout.scale());
  const StridedTensor& tensor = which == PartSums::dk ? dk_ : dv_;
  context.builder.when(
      parts.parts == 1,
      [&] {
        tile::store(tensor[tile.kv_head].from_column(tile.first_column + first_column), tile.first_key,
                    convert(sums, context.variant.dtype));
      },
      [&] {
        const Value image = parts.address(tile.kv_head, tile.first_key / keys, tile.part, which);
        store_registers(image + tile::register_image_bytes({keys, first_column}), sums);
      });
}

}  // namespace attnjit::attention
