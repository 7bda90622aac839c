#include "attention/backward/common/bias_gradient.hpp"

#include "attention/backward/common/query_gradient.hpp"
#include "attention/backward/common/tensor_gradients.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"
#include "tile/pipeline/staged_loop.hpp"

namespace attnjit::attention {
namespace {

struct BiasMemory {
  BiasMemory(const Variant& variant, const Tiling& tiling)
      : queries(layout, "Q and dO", {tiling.block_m, variant.key_width}, variant.dtype, 2 * tiling.stages),
        keys(layout, "K and V", {tiling.block_n, variant.key_width}, variant.dtype, 2 * tiling.stages),
        bias(layout, name_of(TensorId::bias), {tiling.block_m, tiling.block_n}, variant.element_type(TensorId::bias)) {}

  tile::SharedLayout layout;
  tile::SharedTile::Buffer queries, keys, bias;
};

Tiling bias_tiling(const BackwardPass& pass) {
  const Tiling preferred{64, 64, 4, 2, pass.variant.key_width};
  return fit_query_tiling(preferred, 1, pass.program.target(),
                          [&](const Tiling& tried) { return BiasMemory(pass.variant, tried).layout.budget(); });
}

// How the planes of the bias are read, as values of the recipe or as parameters of the kernel.
struct Readers {
  Readers(const Sizes& sizes, const TensorArguments& bias)
      : heads(select(bias.shape[1] == 1, sizes.heads, 1)), count(select(bias.shape[0] == 1, sizes.batch, 1) * heads) {}

  /// The heads of one sequence that read a plane, and those of all sequences.
  Value heads;
  Value count;
};

Value tiles_in_all_planes(const BackwardPass& pass, const Tiling& tiling) {
  const auto shape = TensorArguments(pass.program, TensorId::bias).shape;
  return shape[0] * shape[1] * ceil_div(pass.sizes.queries, tiling.block_m) * ceil_div(pass.sizes.keys, tiling.block_n);
}

class BiasKernel {
 public:
  BiasKernel(const KernelContext& context, const BackwardPass& pass, const BiasMemory& memory)
      : context_(context),
        builder_(context.builder),
        pass_(pass),
        team_{&builder_, builder_.warp(), context.tiling.warps},
        sequences_(context),
        features_(context),
        statistics_(context, pass),
        queries_(builder_, memory.queries),
        keys_(builder_, memory.keys),
        bias_(builder_, memory.bias),
        readers_(sequences_.sizes, {context, TensorId::bias}),
        sum_(accumulator(team_, bias_.extent())) {
    Value rest = builder_.block_index();
    const auto next = [&](const Value& count) { return std::exchange(rest, rest / count) % count; };
    const auto shape = TensorArguments(context, TensorId::bias).shape;
    corner_.key = next(ceil_div(sequences_.sizes.keys, context.tiling.block_n)) * context.tiling.block_n;
    corner_.query = next(ceil_div(sequences_.sizes.queries, context.tiling.block_m)) * context.tiling.block_m;
    head_ = next(shape[1]);
    batch_ = next(shape[0]);
    part_ = rest;
  }

  void emit() const {
    const Value parts = builder_.parameter("parts", pass_.tensor_sums.at(TensorId::bias).parts);
    const auto reader_at = [&](const Value& step) {
      const Value reader = part_ + step * parts;
      return Head{sequences_.in_batch(batch_ + reader / readers_.heads), head_ + reader % readers_.heads};
    };
    sum_.fill(0.0F);
    const Value steps = ceil_div(readers_.count - part_, parts);
    builder_.when(steps > 0, [&] {
      start_load(team_, bias_, score_plane(context_, TensorId::bias, batch_, head_).from_column(corner_.key),
                 corner_.query);
      tile::staged_loop(
          builder_, steps, context_.tiling.stages,
          [&](const Value& step, const Value& stage, tile::HeldChunks* /*held*/) {
            when_seen(reader_at(step), [&](const Head& head) { load(head, stage); });
          },
          [&](const Value& step, const Value& stage) {
            when_seen(reader_at(step), [&](const Head& head) { add(head, stage); });
          });
    });
    store();
  }

 private:
  void when_seen(const Head& head, const std::function<void(const Head&)>& body) const {
    const Position last{corner_.query + (context_.tiling.block_m - 1), corner_.key + (context_.tiling.block_n - 1)};
    const Value seen = features_.visibility.verdict(head, corner_, last, Visibility::Part::outside_block_mask).some;
    // Where waits count instructions, no step may go without its loads.
    builder_.when(builder_.target().waits_count_instructions ? true : seen, [&] { body(head); });
  }

  void load(const Head& head, const Value& stage) const {
    const Head kv_head{head.sequence, head.index / sequences_.sizes.group};
    start_load(team_, queries_.stage(2 * stage), StridedTensor(context_, TensorId::q)[head], corner_.query);
    start_load(team_, queries_.stage(2 * stage + 1), StridedTensor(context_, TensorId::dout)[head], corner_.query);
    start_load(team_, keys_.stage(2 * stage), StridedTensor(context_, TensorId::k)[kv_head], corner_.key);
    start_load(team_, keys_.stage(2 * stage + 1), StridedTensor(context_, TensorId::v)[kv_head], corner_.key);
  }

  void add(const Head& head, const Value& stage) const {
    const std::vector<Statistics> rows = statistics_.load(sum_, head, corner_.query);
    builder_.comment("S = Q K^T and dP = dO V^T");
    const auto product = [&](const Value& place, int depth) {
      const tile::RegisterTile result(team_, sum_.layout());
      matmul(result, queries_.stage(place).columns(0, depth), keys_.stage(place).columns(0, depth).transposed());
      return ScoreBlock{result, head, corner_, tile::Axis::row, bias_};
    };
    const ScoreBlock scores = product(2 * stage, context_.widths().keys);
    const ScoreBlock differences = product(2 * stage + 1, context_.widths().values);
    const BlockStatistics statistics = in_registers(builder_, rows);
    to_differences(differences, features_.dropout, statistics.read(&Statistics::delta));
    const auto add_terms = [&](const std::vector<std::pair<Value, Value>>& terms) {
      for (std::size_t n = 0; n < terms.size(); ++n) sum_.registers()[n].set(sum_.registers()[n] + terms[n].second);
    };
    recompute_weights(scores, features_, context_.variant.dtype, statistics,
                      TensorTerms{[](auto&&...) { return Value(0); }, add_terms, differences.tile});
  }

  void store() const {
    builder_.comment("Store the tile's sums");
    const TensorSums& plan = pass_.tensor_sums.at(TensorId::bias);
    builder_.when(
        context_.flag("is_direct", plan.copies == 0),
        [&] {
          const tile::GlobalMatrix to = score_plane(context_, TensorId::dbias, batch_, head_);
          tile::store(to.from_column(corner_.key), corner_.query, convert(sum_, to.dtype));
        },
        [&] { store_sums(context_.flag("takes_atomics", plan.takes_atomics)); });
  }

  void store_sums(const Value& takes_atomics) const {
    const TensorGradients sums(context_, pass_, true);
    const std::vector<tile::Point> places = sum_.positions();
    for (std::size_t n = 0; n < places.size(); ++n) {
      const Position at{corner_.query + places[n].row, corner_.key + places[n].column};
      builder_.in_lanes((at.query < sequences_.sizes.queries) & (at.key < sequences_.sizes.keys), [&] {
        const Value address = sums.address(TensorId::bias, {batch_, head_, at.query, at.key});
        builder_.in_lanes(takes_atomics, [&] { builder_.atomic_add(address, {sum_.registers()[n]}); });
        builder_.store_global(address + part_ * sums.copy_bytes(TensorId::bias), {sum_.registers()[n]}, 4,
                              !takes_atomics);
      });
    }
  }

  KernelContext context_;
  ir::Builder& builder_;
  const BackwardPass& pass_;
  tile::Team team_;
  Sequences sequences_;
  Features features_;
  QueryStatistics statistics_;
  tile::SharedTile queries_, keys_, bias_;
  Readers readers_;
  tile::RegisterTile sum_;
  /// The thread block's tile, its plane of the bias, and its part of that plane's readers.
  Position corner_;
  Value batch_, head_, part_;
};

}  // namespace

// A bias that is broadcast along the queries or the keys has elements that several scores of a tile read.
TensorSums plan_bias_sums(const BackwardPass& pass) {
  constexpr int blocks_for_each_multiprocessor = 12;
  constexpr int fewest_steps = 8;
  const TensorArguments bias(pass.program, TensorId::bias);
  const Value enough = blocks_for_each_multiprocessor * pass.program.input("multiprocessors", ir::Type::i32);
  const Value wanted = enough / max(tiles_in_all_planes(pass, bias_tiling(pass)), 1);
  const Value parts = max(min(wanted, Readers(pass.sizes, bias).count / fewest_steps), 1);
  const Value takes_atomics = (bias.shape[2] != pass.sizes.queries) | (bias.shape[3] != pass.sizes.keys);
  return {
      .takes_atomics = takes_atomics, .parts = parts, .copies = select(takes_atomics, 1, select(parts > 1, parts, 0))};
}

void build_bias_gradient(const BackwardPass& pass) {
  const Tiling tiling = bias_tiling(pass);
  KernelContext context = pass.add_kernel(name_of(TensorId::bias), tiling.warps);
  ensure(context.builder.name() == bias_kernel_name, "the kernel for the bias is misnamed");
  context.tiling = tiling;
  context.builder.set_blocks(tiles_in_all_planes(pass, tiling) * pass.tensor_sums.at(TensorId::bias).parts);
  BiasKernel(context, pass, BiasMemory(pass.variant, tiling)).emit();
}

}  // namespace attnjit::attention
