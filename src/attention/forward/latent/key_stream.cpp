#include "attention/forward/latent/key_stream.hpp"

#include "tile/copy/row_gather.hpp"

namespace attnjit::attention::latent {

using tile::SharedTile;

constexpr int flag_bytes = 4;

// A tail that is loaded with its block needs no barrier of its own. Its block's second half waits for a stage that was
// freed after the scores of the block `stages / 2` earlier, whose tail it replaces.
KeyStream::Buffers::Buffers(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling)
    : values(layout, "halves of V", {keys_in_block, half_width}, variant.dtype, tiling.stages),
      tails(layout, "tails of K", {keys_in_block, tail_width}, variant.dtype,
            has_tails(variant) ? tiling.stages / halves : 0),
      barriers(layout, "K barriers", tiling.stages),
      tail_barriers(layout, "tail barriers", widens(variant) ? tails.stages : 0),
      landing_barriers(layout, "landing barriers", widens(variant) ? halves : 0),
      inspected_barriers(
          layout, "inspector's barriers",
          variant.has_chosen_keys() && variant.has_scattered_keys() && !widens(variant) ? tiling.stages : 0),
      flags(layout.add("inspector's flags", inspected_barriers.stages * flag_bytes, flag_bytes)) {}

KeyStream::KeyStream(const KernelContext& context, const Buffers& buffers)
    : context(context),
      values(context.builder, buffers.values),
      tails(context.builder, buffers.tails),
      ring(context.builder, buffers.barriers,
           widens(context.variant) ? tile::Ring::Writers(widening_warps)
                                   : tile::Ring::Writers(loading_warps(), context.variant.has_scattered_keys(),
                                                         context.builder.cluster() > 1),
           ir::warps_per_warpgroup),
      tail_ring(context.builder, buffers.tail_barriers, {1, true}, ir::warps_per_warpgroup),
      landing_ring(context.builder, buffers.landing_barriers, {1, true}, widening_warps),
      inspected_ring(context.builder, buffers.inspected_barriers, 1, 1),
      flags(buffers.flags.allocate(context.builder)) {}

KeyStream::Loader::Loader(const KeyStream& stream, const Value& warp)
    : stream_(stream),
      context_(stream.context),
      builder_(stream.context.builder),
      first_row_((builder_.rank() + warp) * rows_in_warp),
      ring_(stream.ring),
      tail_(builder_, std::max(stream.tails.stages(), 1)) {}

// TMA takes fewer instructions with tall boxes, but a box can't reach over two pages or two entries of a list.
void KeyStream::Loader::operator()(const Head& kv_head, const Blocks& blocks, const Value& step) const {
  const Value first_key = blocks.at(step).first_row;
  if (context_.variant.has_scattered_keys()) {
    gather(kv_head, first_key);
  } else {
    const Value page_size = TensorArguments(context_.program, TensorId::k).shape[1];
    Value excess = context_.variant.has(TensorId::page_table) ? page_size % rows_in_warp : 0;
    if (context_.variant.has_chosen_keys()) excess = excess | context_.variant.index_block % rows_in_warp;
    builder_.when(
        builder_.parameter("rows_past_boxes", excess) == 0, [&] { load_boxes(kv_head, first_key, rows_in_warp); },
        [&] { load_boxes(kv_head, first_key, page_granule); });
  }
  tail_.advance();
}

void KeyStream::Loader::load_half(int half, const Value& stage, const LoadColumns& load) const {
  load(stream_.values.stage(stage), half * half_width);
  if (stream_.brings_tail(half)) load(stream_.tails.stage(tail_.stage()), value_width);
}

// Each of the first few lanes looks up the page of one box of rows, before the wait for the stage to be free.
void KeyStream::Loader::load_boxes(const Head& kv_head, const Value& first_key, int box_rows) const {
  const bool is_one_box = box_rows == rows_in_warp;
  const MappedTensor k(context_, TensorId::k, load_box(stream_.values.rows(0, box_rows)), Access::read,
                       is_one_box ? "" : "_granules");
  const bool looks_up = context_.variant.looks_up_keys();
  tile::MappedMatrix own =
      looks_up ? k.granule(context_, kv_head, first_key + first_row_ + (is_one_box ? 0 : builder_.lane() * box_rows))
               : k[kv_head];
  own.evict_first = context_.tiling.uses(Switch::evict_first);
  // TMA takes only numbers that a whole warp shares, and the compiler's loop over the lanes is slower than shuffles.
  std::vector<tile::MappedMatrix> boxes(rows_in_warp / box_rows, own);
  for (int n = 0; n < std::ssize(boxes) && !is_one_box; ++n) {
    boxes[n].plane[0] = builder_.broadcast(own.plane[0], n);
    boxes[n].origin.row = builder_.broadcast(own.origin.row, n);
  }
  for (int half = 0; half < halves; ++half) {
    const int tail_bytes = stream_.brings_tail(half) ? stream_.tails.bytes() : 0;
    const int bytes = (stream_.values.bytes() + tail_bytes) / stream_.loading_warps();
    ring_.fill(bytes, [&](const Value& stage, const ir::SharedAddress& full) {
      load_half(half, stage, [&](const SharedTile& to, int first_column) {
        for (int n = 0; n < std::ssize(boxes); ++n) {
          const Value row = first_row_ + n * box_rows;
          start_load(builder_, to.rows(row, box_rows), boxes[n].from_column(first_column),
                     looks_up ? 0 : first_key + row, full, builder_.cluster() > 1);
        }
      });
    });
  }
}

// Each lane looks up one row, and that address serves all parts of the block.
void KeyStream::Loader::gather(const Head& kv_head, const Value& first_key) const {
  tile::GlobalMatrix matrix = StridedTensor(context_, TensorId::k)[kv_head];
  matrix.evict_first = context_.tiling.uses(Switch::evict_first);
  const tile::RowGather rows(builder_, matrix, first_key + first_row_, rows_in_warp);
  for (int half = 0; half < halves; ++half) {
    ring_.copy([&](const Value& stage) {
      load_half(half, stage, [&](const SharedTile& to, int first_column) {
        rows.start(to.rows(first_row_, rows_in_warp), rows_in_warp, first_column);
      });
    });
  }
}

void KeyStream::Inspector::pass_on(const Value& partial) const {
  ir::Builder& builder = stream_.context.builder;
  for (int half = 0; half < halves; ++half) {
    const Value stage = ring_.wait();
    builder.sync_warp();
    builder.in_lanes(builder.lane() == 0, [&] {
      if (half == halves - 1) builder.store_shared(stream_.flags + stage * flag_bytes, {select(partial, 1, 0)});
      builder.mbarrier_arrive(stream_.inspected_ring.full(stage));
    });
    ring_.advance();
  }
}

KeyStream::Keys::Keys(const KeyStream& stream)
    : stream_(stream),
      ring_(stream.is_inspected() ? stream.inspected_ring : stream.ring),
      tail_ring_(stream.tail_ring),
      tail_(stream.context.builder, std::max(stream.tails.stages(), 1)),
      latest_(stream.context.builder, ir::Type::i32) {}

SharedTile KeyStream::Keys::next_half() const {
  const Value stage = ring_.wait();
  latest_.set(stage);
  if (stream_.is_inspected()) stream_.context.builder.proxy_fence();
  ring_.advance();
  return stream_.values.stage(stage);
}

Value KeyStream::Keys::is_partial() const {
  return stream_.context.builder.load_shared(stream_.flags + latest_ * flag_bytes, ir::Type::i32, flag_bytes)[0] != 0;
}

SharedTile KeyStream::Keys::tail() const {
  return stream_.tails.stage(stream_.tail_ring.stages > 0 ? tail_ring_.wait() : tail_.stage());
}

void KeyStream::Keys::release_tail() const { stream_.tail_ring.stages > 0 ? tail_ring_.release() : tail_.advance(); }

KeyStream::Values::Values(const KeyStream& stream, const Value& half) : stream_(stream), ring_(stream.ring) {
  stream.context.builder.when(half > 0, [&] { ring_.advance(); });
}

// A summer doesn't wait on the ring, so it fences the gathered rows itself.
SharedTile KeyStream::Values::current() const {
  if (stream_.ring.is_copied) stream_.context.builder.proxy_fence();
  return stream_.values.stage(ring_.stage());
}

void KeyStream::Values::release() const {
  ring_.give_back();
  for (int half = 0; half < halves; ++half) ring_.advance();
}

}  // namespace attnjit::attention::latent
