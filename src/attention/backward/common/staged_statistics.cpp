#include "attention/backward/common/staged_statistics.hpp"

#include <algorithm>
#include <bit>

#include "support/arithmetic.hpp"
#include "tile/copy/shared_copy.hpp"

namespace attnjit::attention {

Value StagedStatistics::has_coarse_rows() const {
  ir::Builder& builder = *like.team().builder;
  // A lane that holds few queries checks just those, which spares a register for the address.
  if (like.layout().offsets(tile::Axis::column).size() <= 8) {
    Value any = false;
    for (const Value& lse : read(&Statistics::lse)) any = any | (lse != 0);
    return any;
  }
  const int rows = like.layout().extent.column;
  const int lanes = builder.target().lanes;
  const int each = std::min(static_cast<int>(std::bit_ceil<unsigned>(ceil_div(rows, lanes))), 4);
  Value bits = 0;
  for (int done = 0; done < rows; done += lanes * each) {
    const Value first = builder.lane() * each + done;
    const Value row = done + lanes * each <= rows ? first : min(first, rows - each);
    for (const Value& word : builder.load_shared(start() + Statistics::offset(&Statistics::lse, block_rows) + row * 4,
                                                 ir::Type::i32, 4 * each))
      bits = bits | word;
  }
  return bits != 0;
}

std::vector<Value> StagedStatistics::read(Statistics::Field field) const {
  return load_line_values(like, tile::Axis::column, start() + Statistics::offset(field, block_rows));
}

BlockStatistics StagedStatistics::for_weights(const Value& coarse) const {
  return {.any_coarse_or = [builder = like.team().builder,
                            coarse](const Value& other) { return builder->any(coarse | other); },
          .read = [staged = *this](Statistics::Field field) { return staged.read(field); }};
}

}  // namespace attnjit::attention
