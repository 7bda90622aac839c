#include "attention/forward/latent/handover.hpp"

#include "ir/fragments.hpp"
#include "tile/copy/shared_copy.hpp"

namespace attnjit::attention::latent {
namespace {

// The scorer writes one message while the summers read the one before.
constexpr int messages = 2;

// Four neighbouring lanes share two rows, and a chunk that holds the factors of those rows and then their sums.
constexpr int lanes_in_row = 4;
constexpr int rows_in_lane = 2;
constexpr int pair_bytes = ir::chunk_bytes / 2;
constexpr int message_bytes = rows_in_block / rows_in_lane * ir::chunk_bytes;

Value stage_of(const tile::StageCursor& cursor, const Value& half, int piece) {
  return (cursor.stage() * halves + half) * Handover::pieces + piece;
}

}  // namespace

Handover::Buffers::Buffers(tile::SharedLayout& layout, const Variant& variant)
    : barriers(layout, "P barriers", messages * halves * pieces),
      weights(layout, "P", {rows_in_block, keys_in_block}, variant.dtype, messages, pieces),
      rows(layout.add("corrections and sums", messages * message_bytes, ir::chunk_bytes)) {}

Handover::Handover(const KernelContext& context, const Buffers& buffers)
    : ring_(context.builder, buffers.barriers, ir::warps_per_warpgroup, ir::warps_per_warpgroup),
      weights_(context.builder, buffers.weights),
      rows_(buffers.rows.allocate(context.builder)),

      carries_sums_(ForwardState::scales_bulk(context.variant)) {}

ir::SharedAddress Handover::factors_of(const tile::Team& team, const Value& message) const {
  return rows_ + (message * message_bytes + team.thread() / lanes_in_row * ir::chunk_bytes);
}

ir::SharedAddress Handover::sums_of(const tile::Team& team, const Value& message) const {
  return factors_of(team, message) + pair_bytes;
}

ir::SharedAddress Handover::total_of(const tile::Team& team, const Value& message, int line) const {
  return weights_.stage(message).unswizzled_address({}) + (team.thread() + line * team.threads()) * ir::chunk_bytes;
}

Handover::Writer::Writer(const Handover& handover, const tile::Team& team)
    : handover_(handover), builder_(*team.builder), team_(team), cursor_(builder_, messages) {}

void Handover::Writer::wait_for_room() const {
  for (int half = 0; half < halves; ++half)
    builder_.mbarrier_wait(handover_.ring_.empty(stage_of(cursor_, half, 0)), cursor_.lap() ^ 1);
}

void Handover::Writer::write_block(const ForwardState& state, const Correction& correction) const {
  const Value message = cursor_.stage();
  builder_.store_shared(handover_.factors_of(team_, message), {correction.factors.begin(), correction.factors.end()});
  for (int piece = 0; piece < pieces; ++piece) {
    const int first = piece * keys_in_piece;
    store(handover_.weights_.stage(message).columns(first, keys_in_piece),
          convert(state.scores.columns(first, keys_in_piece), handover_.weights_.dtype()));
    if (handover_.carries_sums_ && piece == pieces - 1) {
      std::vector<Value> sums;
      for (const OnlineSoftmax::Total& total : state.softmax.totals())
        sums.push_back(state.scores.across_lanes(ForwardState::query_axis, total.sum, ir::add));
      builder_.store_shared(handover_.sums_of(team_, message), sums);
    }
    builder_.proxy_fence();
    builder_.sync_warp();
    publish(0, piece);
  }
}

void Handover::Writer::write_totals(const ForwardState& state) const {
  const std::vector<OnlineSoftmax::Total> totals = state.softmax.totals();
  for (int line = 0; line < rows_in_lane; ++line) {
    const auto& [reference, factor, sum] = totals[line];
    builder_.store_shared(handover_.total_of(team_, cursor_.stage(), line), {reference, factor, sum, sum});
  }
  builder_.sync_warp();
  for (int piece = 0; piece < pieces; ++piece) publish(0, piece);
}

void Handover::Writer::finish() const {
  for (int piece = 0; piece < pieces; ++piece) publish(1, piece);
  cursor_.advance();
}

void Handover::Writer::publish(int half, int piece) const {
  builder_.mbarrier_arrive(handover_.ring_.full(stage_of(cursor_, half, piece)), builder_.lane() == 0);
}

Handover::Reader::Reader(const Handover& handover, const tile::Team& team, const Value& half)
    : handover_(handover), builder_(*team.builder), team_(team), half_(half), cursor_(builder_, messages) {}

void Handover::Reader::wait(int piece) const {
  builder_.mbarrier_wait(handover_.ring_.full(stage_of(cursor_, half_, piece)), cursor_.lap());
}

void Handover::Reader::read_correction(const Correction& correction) const {
  wait(0);
  const std::vector<Value> factors =
      builder_.load_shared(handover_.factors_of(team_, cursor_.stage()), ir::Type::f32, pair_bytes);
  for (int line = 0; line < rows_in_lane; ++line) correction.factors[line].set(factors[line]);
  correction.needed.set(builder_.any((factors[0] != 1.0F) | (factors[1] != 1.0F)));
}

// The first piece has arrived with the correction.
tile::SharedTile Handover::Reader::weights(int piece) const {
  if (piece > 0) wait(piece);
  return handover_.weights_.stage(cursor_.stage()).columns(piece * keys_in_piece, keys_in_piece);
}

// A softmax keeps a part of each sum in each lane of the row.
void Handover::Reader::read_sums(const ForwardState& state) const {
  if (!handover_.carries_sums_) return;
  OnlineSoftmax::Weights parts{state.scores, {}};
  for (const Value& sum : builder_.load_shared(handover_.sums_of(team_, cursor_.stage()), ir::Type::f32, pair_bytes))
    parts.sums.emplace_back(builder_, sum * (1.0F / lanes_in_row));
  state.softmax.reset();
  state.softmax.add(parts);
  builder_.sync_warp();
}

std::vector<OnlineSoftmax::Total> Handover::Reader::read_totals() const {
  wait(pieces - 1);
  std::vector<OnlineSoftmax::Total> totals;
  for (int line = 0; line < rows_in_lane; ++line) {
    const std::vector<Value> words =
        builder_.load_shared(handover_.total_of(team_, cursor_.stage(), line), ir::Type::f32, ir::chunk_bytes);
    totals.push_back({words[0], words[1], words[2]});
  }
  builder_.sync_warp();
  return totals;
}

void Handover::Reader::release() const {
  builder_.mbarrier_arrive(handover_.ring_.empty(stage_of(cursor_, half_, 0)), builder_.lane() == 0);
  cursor_.advance();
}

}  // namespace attnjit::attention::latent
