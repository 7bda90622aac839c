#include "attention/queries/loader.hpp"

#include "support/error.hpp"
#include "tile/copy/row_gather.hpp"
#include "tile/copy/shared_conversion.hpp"

namespace attnjit::attention {
namespace {

void load_boxes(ir::Builder& builder, const tile::SharedTile& to, tile::MappedMatrix from, const Value& first_row,
                const ir::SharedAddress& full, const Value& read_once, bool multicast = false) {
  const auto load = [&](bool evict_first) {
    from.evict_first = evict_first;
    start_load(builder, to, from, first_row, full, multicast);
  };
  builder.when(read_once, [&] { load(true); }, [&] { load(false); });
}

// One warp can't gather keys as fast as two warpgroups multiply them, and keeps a tile waiting for its queries. More
// warps need a warpgroup of their own, for which there are registers only if there are no helpers and the consumers are
// few and narrow enough.
bool has_room_for_gatherers(const Variant& variant, const Tiling& tiling) {
  return size_of(variant.kv_dtype) > 1 && tiling.warps <= 2 * ir::warps_per_warpgroup && tiling.block_d <= 192 &&
         tiling.block_n % (2 * tile::square) == 0;
}

}  // namespace

Route::Route(const Variant& variant, const Tiling& tiling, TensorId tensor) : tensor(tensor) {
  if (tensor == TensorId::q) {
    if (tiling.block_h != 1) transport = Transport::gather;
    if (tiling.block_h != 1 && has_room_for_gatherers(variant, tiling)) warps = variant.has_scattered_keys() ? 2 : 4;
  } else if (variant.looks_up_keys()) {
    transport = variant.has_scattered_keys() ? Transport::gather : Transport::granules;
    if (transport == Transport::gather && has_room_for_gatherers(variant, tiling)) warps = 2;
  }
  if (tensor != TensorId::q) cluster = tiling.cluster / tiling.operand_parts();
  if (variant.dtype_of(tensor) != variant.dtype) {
    conversion = Conversion::widen;
  } else if (tensor == TensorId::v && is_fp8(variant.dtype) && !tiling.in_tensor_memory) {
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
      first_ring_(landing ? tile::Ring(context.builder, landing->barriers, route.producers(), ir::warps_per_warpgroup)
                          : ring) {}

Loader::Producer::Producer(const Loader& loader, const Value& index)
    : loader_(loader), builder_(loader.context_.builder), index_(index), writer_(loader.first_ring_) {}

Loader::Producer::Load Loader::Producer::open(const Head& head, const Value& first_column,
                                              const Value& read_once) const {
  if (loader_.route.transport == Route::Transport::boxes) return open_boxes(head, first_column, read_once);
  if (loader_.route.transport == Route::Transport::granules) return open_granules(head, first_column, read_once);
  return open_gather(head, first_column);
}

Loader::Producer::Load Loader::Producer::open_boxes(const Head& head, const Value& first_column,
                                                    const Value& read_once) const {
  const tile::SharedTile& stages = loader_.first_stages_;
  const int rows = stages.extent().row / loader_.route.cluster;
  const MappedTensor tensor(loader_.context_, loader_.route.tensor, load_box(stages.rows(0, rows)));
  return [this, stages, rows, read_once, matrix = tensor[head].from_column(first_column)](
             const Value& first_row, const Value&, const Companion& companion) {
    writer_.fill(stages.bytes() + companion.bytes, [&](const Value& stage, const ir::SharedAddress& full) {
      const bool multicast = loader_.route.cluster > 1;
      const Value top = multicast ? builder_.rank() * rows : 0;
      load_boxes(builder_, stages.stage(stage).rows(top, rows), matrix, first_row + top, full, read_once, multicast);
      companion.start(stage, full);
    });
  };
}

// Each lane looks up the page of one granule, before the wait for the stage to be free.
Loader::Producer::Load Loader::Producer::open_granules(const Head& head, const Value& first_column,
                                                       const Value& read_once) const {
  return [this, head, first_column, read_once](const Value& first_row, const Value&, const Companion& companion) {
    const tile::SharedTile& stages = loader_.first_stages_;
    const MappedTensor tensor(loader_.context_, loader_.route.tensor, load_box(stages.rows(0, page_granule)));
    const Value down = builder_.lane() * page_granule;
    const tile::MappedMatrix granule =
        tensor.granule(loader_.context_, head, first_row + down).from_column(first_column);
    writer_.fill_together(stages.bytes() + companion.bytes, [&](const Value& stage, const ir::SharedAddress& full) {
      builder_.in_lanes(down < stages.extent().row, [&] {
        load_boxes(builder_, stages.stage(stage).rows(down, page_granule), granule, 0, full, read_once);
      });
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
    const int rows = stages.extent().row / loader_.route.warps;
    const Value top = index_ * rows;
    const tile::RowGather gather(builder_, matrix, first_row + top, rows);
    writer_.copy([&](const Value& stage) {
      gather.start(stages.stage(stage).rows(top, rows), needed_rows.is(stages.extent().row) ? rows : needed_rows - top);
    });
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
