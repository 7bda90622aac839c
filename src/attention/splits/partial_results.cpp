#include "attention/splits/partial_results.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// The workspace holds both floats of each `LogSum`.
constexpr int lse_bytes = 8;

int slice_columns(const KernelContext& context) { return context.tiling.block_d / context.tiling.column_teams; }
int slices_of(const KernelContext& context) { return context.variant.value_width / slice_columns(context); }

}  // namespace

PartialResults::PartialResults(const KernelContext& context, const Value& rows)
    : context_(context),
      outputs_(context.program.workspace(widen(rows) * (4 * context.variant.value_width))),
      lses_(context.program.workspace(widen(rows) * (lse_bytes * slices_of(context)))) {}

Value PartialResults::pitch(const Sequence& sequence) const {
  if (context_.tiling.is_planned()) return sequence.queries.extent;
  return narrow(Sizes::in_kernel(context_).all_queries(context_.variant));
}

Value PartialResults::output_address(const Value& row) const {
  return context_.builder.parameter("partial_outputs", outputs_) + widen(row) * (4 * context_.variant.value_width);
}

Value PartialResults::lse_address(const Value& row, const Value& column) const {
  const Value slice = slices_of(context_) == 1 ? 0 : column / slice_columns(context_);
  return context_.builder.parameter("partial_lses", lses_) + (widen(row) * slices_of(context_) + slice) * lse_bytes;
}

tile::GlobalMatrix PartialResults::output(const Value& place, const Head& head) const {
  return interleaved(head, [this, place](const Head& one) -> tile::GlobalMatrix {
    const std::int64_t row_bytes = std::int64_t{4} * context_.variant.value_width;
    const auto row_address = [start = output_address(row(place, one, 0)), row_bytes](const Value& query, int further) {
      return start + (query + further) * row_bytes;
    };
    return {row_address, one.sequence.queries.extent, DType::f32, std::int64_t{4}, row_bytes};
  });
}

void PartialResults::store_lse(const Value& row, const Value& column, const LogSum& lse, const Value& condition) const {
  context_.builder.store_global(lse_address(row, column), {lse.base, lse.rest}, lse_bytes, condition);
}

LogSum PartialResults::load_lse(const Value& row, const Value& column, const Value& condition) const {
  const auto words = context_.builder.load_global(lse_address(row, column), ir::Type::f32, lse_bytes, condition);
  return {select(condition, words[0], -infinity), words[1]};
}

Partial PartialResults::load(const Value& row, const Value& column, int columns, const Value& condition) const {
  Partial partial{load_lse(row, column, condition), {}};
  for (int n = 0; n < columns; n += ir::chunk_bytes / 4) {
    const Value address = output_address(row) + (column + n) * 4;
    std::ranges::copy(context_.builder.load_global(address, ir::Type::f32, ir::chunk_bytes, condition),
                      std::back_inserter(partial.columns));
  }
  return partial;
}

}  // namespace attnjit::attention
