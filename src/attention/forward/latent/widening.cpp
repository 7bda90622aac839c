#include "attention/forward/latent/widening.hpp"

#include "tile/copy/row_gather.hpp"
#include "tile/copy/shared_conversion.hpp"

namespace attnjit::attention::latent {
namespace {

constexpr int groups_in_half = half_width / descale_group;
constexpr int descale_bytes = sizeof(float);

}  // namespace

Widening::Buffers::Buffers(tile::SharedLayout& layout, const Variant& variant)
    : bytes(layout, "halves of 8-bit keys", {keys_in_block, half_width}, variant.kv_dtype, halves),
      descales(layout.add("descales", halves * groups_in_half * keys_in_block * descale_bytes, ir::chunk_bytes)) {}

Widening::Widening(ir::Builder& builder, const Buffers& buffers)
    : builder_(builder), bytes_(builder, buffers.bytes), descales_(buffers.descales.allocate(builder)) {}

ir::SharedAddress Widening::descale_of(const Value& stage, const tile::Point& at) const {
  return descales_ + ((stage * groups_in_half + at.column / descale_group) * keys_in_block + at.row) * descale_bytes;
}

KeyStream::Load Widening::gatherer(const KeyStream& stream) const {
  return std::bind_front(&Widening::gather, this, std::cref(stream), tile::RingWriter(stream.landing_ring),
                         tile::RingWriter(stream.tail_ring));
}

// The ring holds only one block, which is too little to hide the wait for memory. So the rows are prefetched before the
// wait for a free stage.
void Widening::gather(const KeyStream& stream, const tile::RingWriter& landing, const tile::RingWriter& tails,
                      const Head& kv_head, const Value& first_key) const {
  const KernelContext& context = stream.context;
  const int lanes = builder_.target().lanes;
  const tile::GlobalMatrix keys = StridedTensor(context, TensorId::k)[kv_head];
  const auto for_each_group = [&](const std::function<void(int top)>& body) {
    for (int top = 0; top < keys_in_block; top += lanes) body(top);
  };
  std::vector<tile::RowGather> rows;
  for_each_group([&](int top) { rows.emplace_back(builder_, keys, first_key + top, lanes).prefetch(value_width); });
  builder_.repeat(halves, [&](const Value& half) {
    landing.copy([&](const Value& stage) {
      for_each_group([&](int top) {
        rows[top / lanes].start(bytes_.stage(stage).rows(top, lanes), lanes, half * half_width);
        const Value row = top + builder_.lane();
        const Value key = kv_head.key_at(first_key + row);
        for (int group = 0; group < groups_in_half; ++group) {
          builder_.copy_async(
              descale_of(stage, {row, group * descale_group}),
              address_for_key(context, TensorId::kv_group_descale, kv_head, key, half * groups_in_half + group),
              within(key, kv_head.sequence.keys.count), false, descale_bytes);
        }
      });
    });
  });
  if (!has_tails(context.variant)) return;
  const tile::RowGather rest(builder_, StridedTensor(context, TensorId::k_rope)[kv_head], first_key, keys_in_block);
  tails.copy([&](const Value& stage) { rest.start(stream.tails.stage(stage), keys_in_block); });
}

ir::Body Widening::widener(const KeyStream& stream, const tile::Team& team) const {
  return
      [this, &stream, team, landed = tile::RingReader(stream.landing_ring), widened = tile::RingWriter(stream.ring)] {
        // Reading further ahead would need more registers than a producer has.
        constexpr std::size_t chunks_ahead = 2;
        builder_.repeat(halves, [&](const Value&) {
          widened.write([&](const Value& to) {
            const Value from = landed.wait();
            widen(team, stream.values.stage(to), bytes_.stage(from), chunks_ahead, [&](const tile::Point& at) {
              return builder_.load_shared(descale_of(from, at), ir::Type::f32, descale_bytes)[0];
            });
            builder_.proxy_fence();
            builder_.sync_warp();
            landed.release();
          });
        });
      };
}

}  // namespace attnjit::attention::latent
