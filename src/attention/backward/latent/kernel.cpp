// The latent backward kernel, for Hopper. A tile is the heads of one query, and walks that query's keys.
//
// Two warpgroups share the columns of every product. P and dS pass through shared memory, from which they first go into
// dQ. That frees the single buffer of keys, so the next block loads while this one's dK and dV are added to the sums.
#include "attention/backward/latent/kernel.hpp"

#include "attention/backward/common/key_sums.hpp"
#include "attention/backward/common/score_gradient.hpp"
#include "tile/copy/row_gather.hpp"
#include "tile/copy/shared_copy.hpp"
#include "tile/matmul/matmul.hpp"

namespace attnjit::attention::latent {
namespace {

using tile::RegisterTile;
using tile::SharedTile;

constexpr int groups = backward_warps / ir::warps_per_warpgroup;
// A warpgroup computes this many columns of dK and dV at a time.
constexpr int piece_width = 64;

struct Memory {
  Memory(const Variant& variant)
      : dout(layout, "dO", {backward_block, body_width}, variant.dtype),
        factors(layout, "dS and P", {backward_block, backward_block}, variant.dtype, 2) {
    for (const int width : {body_width, variant.key_width - body_width}) {
      if (width > 0)
        parts.emplace_back(layout, "Q and K", tile::Offset{backward_block, width}, variant.dtype, 2, groups);
    }
  }

  tile::SharedLayout layout;
  SharedTile::Buffer dout, factors;
  std::vector<SharedTile::Buffer> parts;
};

// The bodies or the tails of Q, K and dQ.
struct Part {
  int first_column;
  SharedTile queries, keys;
  RegisterTile query_gradient;
};

// Returns the power of two, from 1 to 2¹⁴, that brings a slope closest to 1 from below.
Value lift_for(const Value& slope) {
  constexpr int mantissa_bits = 23;
  constexpr int bias = 127;
  const Value exponent = (bit_cast(slope, ir::Type::i32) & 0x7fffffff) >> mantissa_bits;
  return bit_cast((max(min(bias - 1 - exponent, 14), 0) + bias) << mantissa_bits, ir::Type::f32);
}

class Kernel {
 public:
  Kernel(const KernelContext& context, const BackwardPass& pass, const KeySums& sums, const Memory& memory)
      : context_(context),
        builder_(context.builder),
        sums_(sums),
        all_{&builder_, builder_.warp(), backward_warps, tile::MatrixUnit::warpgroup},
        own_{&builder_, all_.warp % ir::warps_per_warpgroup, ir::warps_per_warpgroup, all_.unit},
        features_(context),
        statistics_(context, pass),
        lists_(context, Side::queries),
        dout_(builder_, memory.dout),
        score_gradients_(builder_, memory.factors),
        weights_(score_gradients_.stage(1)),
        scores_(accumulator(all_, weights_.extent(), groups)),
        lift_(lift_for(features_.score_function.uniform_slope())) {
    for (const SharedTile::Buffer& buffer : memory.parts) {
      const SharedTile both(builder_, buffer);
      parts_.push_back(
          {parts_.empty() ? 0 : body_width, both, both.stage(1), accumulator(all_, buffer.extent, groups)});
    }
  }

  void emit_tile(const QueryTile& tile, const Value& walker) const {
    const Blocks blocks = lists_.of(tile.head, tile.first_query);
    start_load(all_, dout_, StridedTensor(context_, TensorId::dout)[tile.head], tile.first_row());
    for (const Part& part : parts_) {
      start_load(all_, part.queries, columns_of(TensorId::q, tile, part), tile.first_row());
      part.query_gradient.fill(0.0F);
    }
    builder_.when(blocks.count > 0, [&] { start_keys(find_keys(tile, blocks.at(0))); });
    const BlockStatistics rows = in_registers(builder_, statistics_.load(scores_, tile.head, tile.first_query));
    builder_.repeat(blocks.count, [&](const Value& step) {
      const tile::RowGather next = find_keys(tile, blocks.at(min(step + 1, blocks.count - 1)));
      const KeySums::Rows places = sums_.rows(context_, walker, tile.kv_head(), blocks.at(step).first_row,
                                              accumulator(own_, {backward_block, piece_width}));
      wait_for_loads();
      compute_factors(tile, blocks.at(step), rows);
      builder_.comment("dQ += dS K");
      for (const Part& part : parts_) matmul_add(part.query_gradient, score_gradients_, part.keys);
      add_to_keys(places, [&] {
        builder_.sync_block();
        builder_.when(step + 1 < blocks.count, [&] { start_keys(next); });
      });
    });
    builder_.when(blocks.count == 0, [&] { wait_for_loads(); });
    builder_.comment("Store dQ");
    for (const Part& part : parts_) {
      part.query_gradient.scale(reciprocal(lift_));
      store(columns_of(TensorId::dq, tile, part, Access::write), tile.first_row(),
            convert(part.query_gradient, dout_.dtype()));
    }
  }

 private:
  static constexpr int keys_in_warp = backward_block / backward_warps;

  tile::GlobalMatrix columns_of(TensorId tensor, const QueryTile& tile, const Part& part,
                                Access access = Access::read) const {
    return StridedTensor(context_, tensor, access)[tile.head].from_column(part.first_column);
  }

  tile::RowGather find_keys(const QueryTile& tile, const Block& block) const {
    return {builder_, StridedTensor(context_, TensorId::k)[tile.kv_head()], block.first_row + all_.warp * keys_in_warp,
            keys_in_warp};
  }

  void start_keys(const tile::RowGather& found) const {
    for (const Part& part : parts_)
      found.start(part.keys.rows(all_.warp * keys_in_warp, keys_in_warp), keys_in_warp, part.first_column);
  }

  void wait_for_loads() const {
    builder_.commit(ir::Queue::copies);
    builder_.wait(ir::Queue::copies, 0);
    builder_.proxy_fence();
    builder_.sync_block();
  }

  // Leaves P and dS in shared memory. dK and dV may share an accumulator, so dS has to include the slope. Both are
  // multiplied by the lift, without which a small slope would make dS underflow in f16.
  void compute_factors(const QueryTile& tile, const Block& keys, const BlockStatistics& rows) const {
    builder_.comment("S = Q K^T and dP = dO V^T");
    const RegisterTile gradient(all_, scores_.layout());
    for (const Part& part : parts_)
      (part.first_column == 0 ? tile::matmul : tile::matmul_add)(scores_, part.queries, part.keys.transposed());
    matmul(gradient, dout_, parts_[0].keys.transposed());
    ScoreBlock block{scores_, tile.head, {tile.first_query, keys.first_row}, tile::Axis::row, {}, keys.partial};
    block.partial = features_.visibility.may_hide(block);
    wait_for_matmuls(all_, 1);
    const RegisterTile weights(all_, scores_.layout());
    weights.assign(recompute_weights(block, features_, DType::f32, rows));
    weights.scale(lift_);
    store(weights_, convert(weights, weights_.dtype()));
    wait_for_matmuls(all_);
    block.tile = gradient;
    to_differences(block, features_.dropout, rows.read(&Statistics::delta));
    gradient.combine(scores_.values(), std::multiplies{});
    gradient.scale(features_.score_function.uniform_slope() * lift_);
    store(score_gradients_, convert(gradient, weights_.dtype()));
    builder_.proxy_fence();
    builder_.sync_block();
  }

  // One piece of a block's dK, of its dV, or of their sum.
  struct Piece {
    const Part& part;
    int first_column;
    int width;
    bool of_keys;
    bool of_values;
  };

  std::vector<Piece> pieces() const {
    const bool joined = context_.variant.joined_gradients;
    std::vector<Piece> all;
    for (const Part& part : parts_) {
      const int columns = part.keys.extent().column;
      const int width = std::min(piece_width, columns / groups);
      for (int first = 0; first < columns; first += groups * width) {
        all.push_back({part, first, width, true, joined && part.first_column == 0});
        if (!joined && part.first_column == 0) all.push_back({part, first, width, false, true});
      }
    }
    return all;
  }

  // Each piece is added to the sums while the next is computed. `after_queries` is called once dQ is done.
  void add_to_keys(const KeySums::Rows& places, const ir::Body& after_queries) const {
    builder_.comment("dK += dS^T Q and dV += P^T dO");
    ir::Body finish = after_queries;
    for (const Piece& piece : pieces()) {
      const Value column = piece.first_column + all_.warp / ir::warps_per_warpgroup * piece.width;
      const RegisterTile sum = accumulator(own_, {backward_block, piece.width});
      if (piece.of_keys) matmul(sum, score_gradients_.transposed(), piece.part.queries.columns(column, piece.width));
      if (piece.of_values)
        (piece.of_keys ? tile::matmul_add : tile::matmul)(sum, weights_.transposed(),
                                                          dout_.columns(column, piece.width));
      wait_for_matmuls(own_, piece.of_keys && piece.of_values ? 2 : 1);
      finish();
      finish = [this, &places, piece, column, sum] {
        sum.scale(reciprocal(lift_));
        sums_.add(places, piece.of_keys ? 0 : 1, piece.part.first_column + column, sum);
      };
    }
    wait_for_matmuls(own_);
    finish();
  }

  const KernelContext& context_;
  ir::Builder& builder_;
  const KeySums& sums_;
  /// The second team is this warp's own warpgroup.
  tile::Team all_, own_;
  Features features_;
  QueryStatistics statistics_;
  BlockLists lists_;
  SharedTile dout_, score_gradients_, weights_;
  RegisterTile scores_;
  Value lift_;
  std::vector<Part> parts_;
};

}  // namespace

int backward_bytes(const Variant& variant) { return Memory(variant).layout.budget(); }

void build_backward_kernel(const BackwardPass& pass) {
  const KeySums sums(pass);
  sums.build_clear();
  const KernelContext context = pass.add_kernel("latent", backward_warps);
  const Kernel kernel(context, pass, sums, pass.variant);
  sums.for_each_tile(context, std::bind_front(&Kernel::emit_tile, &kernel));
  sums.build_convert();
}

}  // namespace attnjit::attention::latent
