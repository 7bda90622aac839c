#include "tile/matmul/tensor_memory.hpp"

#include <algorithm>
#include <bit>

#include "support/error.hpp"

namespace attnjit::tile {
namespace {

constexpr int fewest_columns = 32;

// Calls visit(address, registers) for each piece of the warp's rows. The registers of a piece must be consecutive, so
// larger ones would leave ptxas too little freedom.
template <class Visit>
void for_pieces(const TensorTile& tile, const RegisterTile& registers, Visit visit) {
  constexpr std::size_t widest = 32;
  ensure(registers.layout().has_whole_rows() && registers.layout().extent.column == tile.width &&
             registers.dtype() == tile.dtype,
         "these registers don't match the tile in tensor memory");
  const Value own_rows = tile.address + registers.warp_origin().row * ir::tensor_row_step;
  const std::span<const Variable> all = registers.registers();
  for (std::size_t done = 0, count = 0; done < all.size(); done += count) {
    count = std::bit_floor(std::min(all.size() - done, widest));
    visit(own_rows + static_cast<int>(done), all.subspan(done, count));
  }
}

}  // namespace

TensorMemory::TensorMemory(ir::Builder& builder, const SharedSlot& slot, int columns)
    : builder_(builder),
      address_(slot.allocate(builder)),
      columns_(static_cast<int>(std::bit_ceil<unsigned>(std::max(columns, fewest_columns)))) {
  // A pair allocates together, so both of its blocks must have started.
  if (builder.cluster() > 1) builder.sync_cluster();
  builder.when(builder.warp() == 0, [&] { builder.tcgen05_allocate(address_, columns_); });
  builder.tcgen05_fence_before();
}

TensorTile TensorMemory::all() const {
  builder_.tcgen05_fence_after();
  return {&builder_, builder_.load_shared(address_, ir::Type::i32, 4)[0], columns_};
}

void TensorMemory::free() const {
  builder_.comment("Free the tensor memory");
  builder_.tcgen05_fence_before();
  builder_.sync_cluster();
  builder_.when(builder_.warp() == 0, [&] { builder_.tcgen05_free(all().address, columns_); });
}

void load(const RegisterTile& to, const TensorTile& from) {
  for_pieces(from, to, [&](const Value& address, auto piece) { from.builder->tcgen05_load(piece, address); });
  from.builder->wait(ir::Queue::tcgen05_loads, 0);
}

void store(const TensorTile& to, const RegisterTile& from) {
  for_pieces(to, from, [&](const Value& address, auto piece) { to.builder->tcgen05_store(address, piece); });
  to.builder->wait(ir::Queue::tcgen05_stores, 0);
}

void start_product(const TensorTile& result, const std::variant<TensorTile, SharedTile>& left, const SharedTile& right,
                   const Value& accumulate) {
  ir::Builder& builder = *result.builder;
  const auto* shared = std::get_if<SharedTile>(&left);
  const Offset extent =
      shared != nullptr ? shared->extent() : Offset{ir::tensor_rows, std::get<TensorTile>(left).width};
  ensure(extent.row == ir::tensor_rows && right.extent() == Offset{extent.column, result.width / builder.cluster()},
         "can't multiply {}x{} by {}x{} into this tile", extent.row, extent.column, right.extent().row,
         right.extent().column);
  const ir::Attributes attributes{.count = result.width,
                                  .dtype = right.dtype(),
                                  .transpose_a = shared != nullptr && shared->is_transposed(),
                                  .transpose = !right.is_transposed()};
  const int depth = matrix_instruction(builder.target(), right.dtype(), ir::warps_per_warpgroup, 2 * square).k;
  const auto start = [&] {
    for (int k = 0; k < extent.column; k += depth) {
      const Value a = shared != nullptr ? shared->descriptor({0, k}, !attributes.transpose_a)
                                        : std::get<TensorTile>(left).address + k * size_of(right.dtype()) / 4;
      const Value b = right.descriptor({k, 0}, !attributes.transpose);
      builder.tcgen05_mma(result.address, a, b, k > 0 ? true : accumulate, attributes);
    }
  };
  builder.when(builder.rank() == 0, [&] { builder.in_lanes(builder.elect(), start); });
}

void Meeting::attend() const {
  ir::Builder& builder = *ring_.builder;
  builder.when(
      builder.rank() == 0,
      [&] {
        reader_.wait();
        builder.tcgen05_fence_after();
      },
      [&] {
        builder.tcgen05_fence_before();
        builder.sync_warp();
        builder.peer_arrive(ring_.full(0), 0, builder.lane() == 0);
      });
  reader_.advance();
}

void Relay::MultiplierEnd::take() const {
  writer_.wait();
  builder_.tcgen05_fence_after();
}

void Relay::ComputingEnd::take() const {
  reader_.wait();
  builder_.tcgen05_fence_after();
}

void Relay::ComputingEnd::send() const {
  builder_.tcgen05_fence_before();
  builder_.sync_warp();
  reader_.release();
}

}  // namespace attnjit::tile
