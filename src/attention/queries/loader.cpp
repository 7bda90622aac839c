#include "attention/queries/loader.hpp"

#include "support/error.hpp"
#include "tile/copy/row_gather.hpp"
#include "tile/copy/shared_conversion.hpp"

namespace attnjit::attention {

Route::Route(const Variant& variant, const Tiling& tiling, TensorId tensor) : tensor(tensor) {
  if (tensor == TensorId::q) {
    if (tiling.block_h != 1) transport = Transport::gather;
  } else if (variant.has(TensorId::page_table)) {
    transport = variant.has_scattered_keys() ? Transport::gather : Transport::granules;
  }
  if (variant.dtype_of(tensor) != variant.dtype) {
    conversion = Conversion::widen;
  } else if (tensor == TensorId::v && is_fp8(variant.dtype)) {
    conversion = Conversion::transpose;
  }
}

Loader::Loader(const KernelContext& context, const Route& route, const tile::SharedTile& stages, const tile::Ring& ring,
               const std::optional<Landing>& landing)
    : route(route),
      context_(context),
      stages_(stages),
      ring_(ring),
      first_stages_(landing ? tile::SharedTile(context.builder, landing->tiles) : stages),
      first_ring_(landing ? tile::Ring(context.builder, landing->barriers, route.producers(), route.writers()) : ring) {
}

Loader::Producer::Producer(const Loader& loader)
    : loader_(loader), builder_(loader.context_.builder), writer_(loader.first_ring_) {}

Loader::Producer::Load Loader::Producer::open(const Head& head, const Value& first_column) const {
  if (loader_.route.transport == Route::Transport::boxes) return open_boxes(head, first_column);
  if (loader_.route.transport == Route::Transport::granules) return open_granules(head, first_column);
  return open_gather(head, first_column);
}

Loader::Producer::Load Loader::Producer::open_boxes(const Head& head, const Value& first_column) const {
  const tile::SharedTile& stages = loader_.first_stages_;
  const MappedTensor tensor(loader_.context_, loader_.route.tensor, load_box(stages));
  return [this, stages, matrix = tensor[head].from_column(first_column)](const Value& first_row, const Value&,
                                                                         const Companion& companion) {
    writer_.fill(stages.bytes() + companion.bytes, [&](const Value& stage, const ir::SharedAddress& full) {
      start_load(builder_, stages.stage(stage), matrix, first_row, full);
      companion.start(stage, full);
    });
  };
}

// Each lane looks up the page of one granule, before the wait for the stage to be free.
Loader::Producer::Load Loader::Producer::open_granules(const Head& head, const Value& first_column) const {
  return [this, head, first_column](const Value& first_row, const Value&, const Companion& companion) {
    const tile::SharedTile& stages = loader_.first_stages_;
    const MappedTensor tensor(loader_.context_, loader_.route.tensor, load_box(stages.rows(0, page_granule)));
    const Value down = builder_.lane() * page_granule;
    const tile::MappedMatrix granule =
        tensor.granule(loader_.context_, head, first_row + down).from_column(first_column);
    writer_.fill_together(stages.bytes() + companion.bytes, [&](const Value& stage, const ir::SharedAddress& full) {
      builder_.in_lanes(down < stages.extent().row,
                        [&] { start_load(builder_, stages.stage(stage).rows(down, page_granule), granule, 0, full); });
      builder_.in_lanes(companion.bytes > 0 ? down == 0 : false, [&] { companion.start(stage, full); });
    });
  };
}

Loader::Producer::Load Loader::Producer::open_gather(const Head& head, const Value& first_column) const {
  const tile::GlobalMatrix matrix =
      StridedTensor(loader_.context_, loader_.route.tensor)[head].from_column(first_column);
  return [this, matrix](const Value& first_row, const Value& needed_rows, const Companion& companion) {
    ensure(companion.bytes == 0, "nothing can arrive together with gathered rows");
    const tile::SharedTile& stages = loader_.first_stages_;
    const tile::RowGather gather(builder_, matrix, first_row, stages.extent().row);
    writer_.copy([&](const Value& stage) { gather.start(stages.stage(stage), needed_rows); });
  };
}

ir::Body Loader::converter(const tile::Team& helpers) const {
  if (!route.converts()) return [] {};
  return [this, helpers, reader = tile::RingReader(first_ring_), writer = tile::RingWriter(ring_)] {
    // Reading further ahead would need more registers than a helper has.
    constexpr std::size_t chunks_ahead = 2;
    writer.write([&](const Value& stage) {
      const tile::SharedTile landed = first_stages_.stage(reader.wait());
      route.conversion == Route::Conversion::widen ? widen(helpers, stages_.stage(stage), landed, chunks_ahead)
                                                   : transpose(helpers, stages_.stage(stage), landed);
      context_.builder.proxy_fence();
      reader.release();
    });
  };
}

}  // namespace attnjit::attention
