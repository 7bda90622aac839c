#include "attention/forward/common/tile_results.hpp"

#include "attention/scores/sinks.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr tile::Axis rows = tile::Axis::row;

tile::GlobalMatrix partial_rows(const PartialResults& partials, const QueryTile& tile) {
  return partials.output(tile.share.place, tile.head).from_column(tile.first_column);
}

// Gives each query that is not in use the result of one that sees no key and has no sink.
void clear_unused(const QueryTile& tile, const tile::RegisterTile& output, std::vector<LogSum>& lses) {
  const std::vector<tile::Line> lines = output.lines(rows);
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Value used = tile.first_query + tile.head.query_in(lines[n].index) < tile.head.sequence.queries.count;
    lines[n].update([&](const Value& number) { return select(used, number, 0.0F); });
    lses[n] = {select(used, lses[n].base, -infinity), select(used, lses[n].rest, 0.0F)};
  }
}

}  // namespace

TileResults::Row TileResults::row_of(const QueryTile& tile, const tile::Line& line) {
  const Value query = tile.first_query + tile.head.query_in(line.index);
  return {tile.head.head_in(line.index), query,
          tile.head.has_head_in(line.index) & within(query, tile.head.sequence.queries.extent)};
}

tile::GlobalMatrix TileResults::final_rows(const QueryTile& tile) const {
  return StridedTensor(context_, TensorId::o, Access::write)[tile.head].from_column(tile.first_column);
}

tile::GlobalMatrix TileResults::scratch(const QueryTile& tile) const {
  tile::GlobalMatrix matrix = final_rows(tile);
  if (!tiles_.splits) return matrix;
  const Value is_partial = tile.share.is_partial;
  matrix.row_address = [is_partial, partial = partial_rows(tiles_.splits->partials(), tile).row_address,
                        whole = matrix.row_address](const Value& row, int further) {
    return select(is_partial, partial(row, further), whole(row, further));
  };
  matrix.row_stride.reset();
  if (!matrix.is_aligned())
    matrix.column_stride = select(is_partial, std::int64_t{size_of(matrix.dtype)}, matrix.column_stride);
  return matrix;
}

std::vector<LogSum> TileResults::normalise(const QueryTile& tile, const tile::RegisterTile& output, const Value& factor,
                                           const std::function<Normaliser(std::size_t)>& normaliser_of) const {
  const bool folds = has_segments(context_.variant, context_.tiling);
  const std::vector<tile::Line> lines = output.lines(rows);
  std::vector<LogSum> lses;
  for (std::size_t n = 0; n < lines.size(); ++n) {
    Normaliser normaliser = normaliser_of(n);
    if (!folds)
      normaliser =
          with_sinks(normaliser, sinks_of(context_, tile.head, tile.first_query, lines[n].index, tile.share.opens));
    const Value scale = factor.is_constant() ? normaliser.inverse_sum : normaliser.inverse_sum * factor;
    lines[n].update([&](const Value& sum) { return sum * scale; });
    lses.push_back(normaliser.lse);
  }
  if (folds && tiles_.splits) fold(tile, tiles_.splits->partials(), output, lses);
  if (context_.variant.has(TensorId::seqlens_q)) clear_unused(tile, output, lses);
  return lses;
}

// Folds a segment's result into that of the segments before it. The first is folded into the sinks, as if they were a
// segment with no values. Folding in a segment that saw no key changes no bit, so it doesn't matter which of those a
// tile happens to visit.
void TileResults::fold(const QueryTile& tile, const PartialResults& partials, const tile::RegisterTile& output,
                       std::vector<LogSum>& lses) const {
  const Share& share = tile.share;
  const std::vector<tile::Line> lines = output.lines(rows);
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Row row = row_of(tile, lines[n]);
    LogSum before = partials.load_lse(partials.row(share.place, row.head, row.query), tile.first_column,
                                      share.resumes & row.exists);
    if (const auto sinks = sinks_of(context_, tile.head, tile.first_query, lines[n].index, true); !sinks.empty()) {
      const LogSum all = shares_of(sinks).total;
      before = {select(share.opens, all.base, before.base), select(share.opens, all.rest, before.rest)};
    }
    const std::vector<Variable>& own = lines[n].elements;
    const auto fold_into = [&](const std::vector<Value>& columns) {
      const Partial both = merged({{before, columns}, {lses[n], {own.begin(), own.end()}}});
      for (std::size_t at = 0; at < own.size(); ++at) own[at].set(both.columns[at]);
    };
    // A branch for each row keeps ptxas from loading the whole tile at once, for which there are too few registers.
    context_.builder.when(
        share.resumes,
        [&] {
          const tile::RegisterTile earlier(output.team(), output.layout());
          load(earlier, partial_rows(partials, tile), tile.first_row());
          const std::vector<Variable> old = earlier.lines(rows)[n].elements;
          fold_into({old.begin(), old.end()});
        },
        [&] { fold_into(std::vector<Value>(own.size(), 0.0F)); });
    lses[n] = shares_of({before, lses[n]}).total;
  }
  // Only one lane of a row stores its log-sum, which the others have just read.
  context_.builder.sync_warp();
}

void TileResults::store(const QueryTile& tile, const tile::RegisterTile& output, const std::vector<LogSum>& lses,
                        const Store& faster, const Value& direct) const {
  ir::Builder& builder = context_.builder;
  const std::vector<tile::Line> lines = output.lines(rows);
  const ir::Body as_part = [&] {
    if (!tiles_.splits) return;
    const PartialResults& partials = tiles_.splits->partials();
    for (std::size_t n = 0; n < lines.size(); ++n) {
      const Row row = row_of(tile, lines[n]);
      partials.store_lse(partials.row(tile.share.place, row.head, row.query), tile.first_column, lses[n],
                         output.leads_line(rows) & row.exists);
    }
    tile::store(partial_rows(partials, tile), tile.first_row(), output);
    builder.sync_warp();
  };
  const ir::Body store_lse = [&] {
    const Value stores = output.leads_line(rows) & (tile.first_column == 0);
    for (std::size_t n = 0; n < lines.size(); ++n) {
      const Row row = row_of(tile, lines[n]);
      lse_.store(row_indices(row.head, row.query), lses[n], stores & row.exists);
    }
  };
  builder.when(tile.share.is_partial, as_part, [&] {
    if (!faster) store_lse();
    const DType dtype = context_.variant.out_dtype;
    builder.when(
        direct, [&] { tile::store(final_rows(tile), tile.first_row(), convert(output, dtype)); },
        [&] { faster(tile, convert(output, dtype)); });
    // A store by TMA has a fence, which would wait for these stores if they came before it.
    if (faster) builder.when(lse_.is_wanted(), store_lse);
  });
}

}  // namespace attnjit::attention
