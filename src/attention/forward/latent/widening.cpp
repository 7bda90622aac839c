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

class Widening::Gatherer {
 public:
  Gatherer(const Widening& widening, const KeyStream& stream)
      : widening_(widening),
        stream_(stream),
        builder_(widening.builder_),
        lanes_(builder_.target().lanes),
        landing_(stream.landing_ring),
        tails_(stream.tail_ring) {
    for (int top = 0; top < keys_in_block; top += lanes_) entries_.emplace_back(builder_, ir::Type::i32);
  }

  void operator()(const Head& kv_head, const Blocks& blocks, const Value& step) const {
    const std::vector<FoundRows> groups = find(kv_head, blocks, step);
    builder_.repeat(halves, [&](const Value& half) {
      landing_.copy([&](const Value& stage) {
        for (const FoundRows& rows : groups) copy_half(rows, half, stage);
      });
    });
    if (!has_tails(stream_.context.variant)) return;
    tails_.copy([&](const Value& stage) {
      for (const FoundRows& rows : groups)
        rows.parts[1].start(stream_.tails.stage(stage).rows(rows.top, lanes_), lanes_);
    });
  }

 private:
  // Where the parts of some rows of a block are, from `top` on. Each lane has one row.
  struct FoundRows {
    FoundRows(const KernelContext& context, const Head& kv_head, const Value& first_key, int top) : top(top) {
      ir::Builder& builder = context.builder;
      const Value key = kv_head.key_at(first_key + top + builder.lane());
      descales = address_for_key(context, TensorId::kv_group_descale, kv_head, key, 0);
      exists = within(key, kv_head.sequence.keys.count);
      for (const TensorId tensor : {TensorId::k, TensorId::k_rope}) {
        if (tensor == TensorId::k || has_tails(context.variant))
          parts.emplace_back(builder, StridedTensor(context, tensor)[kv_head], first_key + top, builder.target().lanes);
      }
    }

    int top;
    /// The first is for the 8-bit numbers, and any second is for the tails.
    std::vector<tile::RowGather> parts;
    Value descales, exists;
  };

  // A load waits behind all of this warp's copies, so a list's entries are loaded a block before they are needed.
  std::vector<FoundRows> find(Head kv_head, const Blocks& blocks, const Value& step) const {
    const auto load_entries = [&, list = kv_head.list](const Value& of_step) {
      for (int n = 0; list && n < std::ssize(entries_); ++n)
        entries_[n].set(list->entry_at(blocks.at(of_step).first_row + n * lanes_ + builder_.lane()));
    };
    builder_.when(step == 0, [&] { load_entries(0); });
    std::vector<FoundRows> groups;
    for (int n = 0; n < std::ssize(entries_); ++n) {
      if (kv_head.list) kv_head.list->entry_at = [entry = entries_[n].get()](const Value&) { return entry; };
      groups.emplace_back(stream_.context, kv_head, blocks.at(step).first_row, n * lanes_);
    }
    load_entries(min(step + 1, blocks.count - 1));
    return groups;
  }

  void copy_half(const FoundRows& rows, const Value& half, const Value& stage) const {
    rows.parts[0].start(widening_.bytes_.stage(stage).rows(rows.top, lanes_), lanes_, half * half_width);
    const Value stride = TensorArguments(stream_.context, TensorId::kv_group_descale).strides.back();
    for (int group = 0; group < groups_in_half; ++group) {
      builder_.copy_async(widening_.descale_of(stage, {rows.top + builder_.lane(), group * descale_group}),
                          rows.descales + (half * groups_in_half + group) * stride, rows.exists, false, descale_bytes);
    }
  }

  const Widening& widening_;
  const KeyStream& stream_;
  ir::Builder& builder_;
  int lanes_;
  tile::RingWriter landing_, tails_;
  std::vector<Variable> entries_;
};

KeyStream::Load Widening::gatherer(const KeyStream& stream) const { return Gatherer(*this, stream); }

ir::Body Widening::widener(const KeyStream& stream, const tile::Team& team) const {
  return
      [this, &stream, team, landed = tile::RingReader(stream.landing_ring), widened = tile::RingWriter(stream.ring)] {
        // Reading further ahead would need more registers than a producer has.
        constexpr std::size_t chunks_ahead = 4;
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
