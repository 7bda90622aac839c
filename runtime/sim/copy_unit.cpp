// This file simulates loads, stores, atomics, asynchronous copies and TMA.
#include <atomic>
#include <cstring>

#include "ir/fragments.hpp"
#include "runtime/sim/execution.hpp"
#include "support/number_formats.hpp"

namespace attnjit::sim {
namespace {

using Words = std::array<std::int32_t, 4>;
using Chunk = std::array<std::byte, ir::chunk_bytes>;

// Fills a lane's results with the bytes at `from`, or with zeros if `from` is null.
void to_registers(const Execution& execution, int lane, const std::byte* from) {
  Words words{};
  if (from != nullptr) std::memcpy(words.data(), from, execution.instruction.attributes.bytes);
  const auto& results = execution.instruction.results;
  for (std::size_t n = 0; n < results.size(); ++n) execution.warp.lanes_of(results[n])[lane] = words[n];
}

void from_registers(const Execution& execution, int lane, int first_operand, std::byte* to) {
  Words words{};
  for (int n = first_operand; n < std::ssize(execution.instruction.operands); ++n) {
    words[n - first_operand] = static_cast<std::int32_t>(execution.operand(n)[lane]);
  }
  std::memcpy(to, words.data(), execution.instruction.attributes.bytes);
}

std::atomic_ref<std::uint32_t> word_at(const Execution& execution, ir::Word address) {
  return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(execution.launch.global(address, 4, 4, Access::write)));
}

void add_pair(const Execution& execution, int lane) {
  const std::atomic_ref sums = word_at(execution, execution.address(lane));
  const ir::Word addends = execution.operand(1)[lane];
  std::uint32_t old = sums.load();
  const auto sum = [&](int shift) -> std::uint32_t {
    return to_bf16(from_bf16(old >> shift) + from_bf16(addends >> shift));
  };
  while (!sums.compare_exchange_weak(old, sum(16) << 16 | sum(0))) {
  }
}

// A box is the part of a tensor that one lane's TMA instruction asks for.
class Box {
 public:
  Box(const Execution& execution, int lane) : map_(&execution.launch.maps.at(execution.operand(0)[lane])) {
    for (int axis = 0; axis < std::ssize(origin_); ++axis) origin_[axis] = execution.operand(1 + axis)[lane];
    const int bytes = row_bytes() * map_->box[1] * map_->box[2] * map_->box[3];
    range = {execution.instruction.attributes.buffer, execution.operand(5)[lane], bytes, 128};
  }

  bool starts_inside() const { return std::ranges::min(origin_) >= 0; }

  // Calls visit(offset in the box, global address, bytes) for each chunk. Only `bytes` of it lie inside the tensor.
  template <class Visit>
  void for_chunks(Visit visit) const {
    for (int offset = 0; offset < range.bytes; offset += ir::chunk_bytes) {
      const ir::Word column = origin_[0] + offset % row_bytes() / 2;
      // The address is unsigned because TMA's addresses wrap around at 2⁶⁴, which is how a tensor map can step
      // backwards.
      std::uint64_t address = map_->address + 2 * column;
      ir::Word bytes = column < 0 ? 0 : std::clamp<ir::Word>(2 * (map_->sizes[0] - column), 0, ir::chunk_bytes);
      int rest = offset / row_bytes();
      for (int axis = 1; axis < std::ssize(origin_); rest /= map_->box[axis++]) {
        const ir::Word index = origin_[axis] + rest % map_->box[axis];
        if (index < 0 || index >= map_->sizes[axis]) bytes = 0;
        if (bytes > 0) address += static_cast<std::uint64_t>(index) * map_->strides[axis - 1];
      }
      visit(ir::swizzle(range.address + offset, row_bytes()) - range.address, static_cast<ir::Word>(address),
            static_cast<int>(bytes));
    }
  }

  // Reads what a store of this box sends. Chunks outside the tensor need not have been written.
  std::vector<std::byte> outgoing(const Execution& execution) const {
    execution.shared.locate(range);
    std::vector<std::byte> contents(range.bytes);
    for_chunks([&](ir::Word offset, ir::Word, int bytes) {
      if (bytes == 0) return;
      const SharedMemory::Range chunk = execution.range(range.address + offset, ir::chunk_bytes);
      std::memcpy(&contents[offset], execution.shared.read(chunk, execution.warp, Proxy::async), bytes);
    });
    return contents;
  }

  SharedMemory::Range range;

 private:
  int row_bytes() const { return 2 * map_->box[0]; }

  const ir::TensorMap<ir::Word>* map_;
  std::array<ir::Word, 4> origin_{};
};

Chunk read_chunk(const Launch& launch, ir::Word address, int bytes, int alignment = ir::chunk_bytes) {
  Chunk chunk{};
  if (bytes > 0) std::memcpy(chunk.data(), launch.global(address, bytes, alignment, Access::read), bytes);
  return chunk;
}

// Starts a copy for each active lane, which arrives with its group of `Queue::copies`. `piece(lane)` gives where the
// lane's copy goes and what it brings.
template <class Piece>
void start_copies(const Execution& execution, Piece piece) {
  std::vector<std::pair<SharedMemory::Range, Chunk>> chunks;
  chunks.reserve(execution.warp.lanes());
  execution.warp.for_active_lanes([&](int lane) {
    chunks.push_back(piece(lane));
    execution.shared.begin_write(chunks.back().first, execution.warp);
  });
  execution.defer(ir::Queue::copies, [execution, chunks = std::move(chunks)] {
    for (const auto& [range, chunk] : chunks) {
      std::memcpy(execution.shared.finish_write(range, execution.warp, Proxy::generic), chunk.data(), range.bytes);
    }
  });
}

// Starts an asynchronous write, whose `contents` reach shared memory when a warp waits for them on the barrier.
void start_transfer(const Warp& warp, SharedMemory& shared, Barriers& barriers, const SharedMemory::Range& range,
                    std::vector<std::byte> contents, ir::Word barrier) {
  shared.begin_write(range, warp, Proxy::async);
  auto transfer = [&shared, range, contents = std::move(contents)](const Agent& writer) {
    std::ranges::copy(contents, shared.finish_write(range, writer, Proxy::async));
  };
  barriers.add_transfer(warp, barrier, range.bytes, std::move(transfer));
}

}  // namespace

void load_global(const Execution& execution) {
  const int bytes = execution.instruction.attributes.bytes;
  execution.warp.for_active_lanes([&](int lane) {
    const bool wanted = execution.operand(1)[lane] != 0;
    to_registers(execution, lane,
                 wanted ? execution.launch.global(execution.address(lane), bytes, bytes, Access::read) : nullptr);
  });
}

void store_global(const Execution& execution) {
  const int bytes = execution.instruction.attributes.bytes;
  execution.warp.for_active_lanes([&](int lane) {
    if (execution.operand(1)[lane] == 0) return;
    from_registers(execution, lane, 2, execution.launch.global(execution.address(lane), bytes, bytes, Access::write));
  });
}

void atomic_add(const Execution& execution) {
  const int count = static_cast<int>(execution.instruction.operands.size()) - 1;
  execution.warp.for_active_lanes([&](int lane) {
    if (execution.instruction.attributes.dtype == DType::bf16) return add_pair(execution, lane);
    auto* sums =
        reinterpret_cast<float*>(execution.launch.global(execution.address(lane), 4 * count, 4 * count, Access::write));
    for (int n = 0; n < count; ++n) {
      std::atomic_ref(sums[n]).fetch_add(ir::to_float(execution.operand(1 + n)[lane]), std::memory_order_relaxed);
    }
  });
}

void fetch_increment(const Execution& execution) {
  execution.warp.write(execution.instruction.results[0], [&](int lane) {
    return static_cast<std::int32_t>(
        word_at(execution, execution.address(lane)).fetch_add(1, std::memory_order_relaxed));
  });
}

void send_signal(const Execution& execution) {
  execution.warp.for_active_lanes([&](int lane) {
    word_at(execution, execution.address(lane))
        .fetch_add(static_cast<std::uint32_t>(execution.operand(1)[lane]), std::memory_order_release);
  });
  execution.launch.signals.send();
}

bool has_signals(const Execution& execution) {
  const auto& [instruction, warp, shared, barriers, launch, cluster] = execution;
  const ir::Word address = warp.uniform(instruction.operands[0]) + instruction.displacement;
  return word_at(execution, address).load(std::memory_order_acquire) >= warp.uniform(instruction.operands[1]);
}

void load_shared(const Execution& execution) {
  execution.warp.for_active_lanes([&](int lane) {
    const auto range = execution.range(execution.address(lane), execution.instruction.attributes.bytes);
    to_registers(execution, lane, execution.shared.read(range, execution.warp));
  });
}

void store_shared(const Execution& execution) {
  execution.warp.for_active_lanes([&](int lane) {
    const auto range = execution.range(execution.address(lane), execution.instruction.attributes.bytes);
    from_registers(execution, lane, 1, execution.shared.write(range, execution.warp));
  });
}

void copy_async(const Execution& execution) {
  const int bytes = execution.instruction.attributes.bytes;
  start_copies(execution, [&](int lane) {
    return std::pair(
        execution.range(execution.address(lane), bytes),
        read_chunk(execution.launch, execution.operand(1)[lane], static_cast<int>(execution.operand(2)[lane]), bytes));
  });
}

void load_to_shared(const Execution& execution) {
  const auto& [instruction, warp, shared, barriers, launch, cluster] = execution;
  const int bytes = instruction.attributes.bytes;
  const ir::Word to = warp.uniform(instruction.operands[0]) + instruction.displacement;
  const ir::Word base = warp.uniform(instruction.operands[1]);
  start_copies(execution, [&](ir::Word lane) {
    const ir::Word from = base + static_cast<std::uint32_t>(execution.operand(2)[static_cast<int>(lane)]);
    const bool wanted = execution.operand(3)[static_cast<int>(lane)] != 0;
    return std::pair(execution.range(to + lane * bytes, bytes),
                     read_chunk(execution.launch, from, wanted ? bytes : 0, bytes));
  });
}

void bulk_load(const Execution& execution) {
  const ir::Attributes& attributes = execution.instruction.attributes;
  execution.warp.for_active_lanes([&](int lane) {
    const std::byte* from =
        execution.launch.global(execution.operand(1)[lane], attributes.bytes, ir::chunk_bytes, Access::read);
    start_transfer(execution.warp, execution.shared, execution.barriers,
                   {attributes.buffer, execution.address(lane), attributes.bytes, ir::chunk_bytes},
                   {from, from + attributes.bytes}, execution.operand(2)[lane]);
  });
}

void tensor_load(const Execution& execution) {
  execution.warp.for_active_lanes([&](int lane) {
    const Box box(execution, lane);
    std::vector<std::byte> contents(box.range.bytes);
    box.for_chunks([&](ir::Word offset, ir::Word address, int bytes) {
      std::ranges::copy(read_chunk(execution.launch, address, bytes), &contents.at(offset));
    });
    for (Storage& block : execution.cluster) {
      if (execution.instruction.attributes.multicast || &block.shared == &execution.shared)
        start_transfer(execution.warp, block.shared, block.barriers, box.range, contents, execution.operand(6)[lane]);
    }
  });
}

void peer_store(const Execution& execution) {
  execution.warp.for_active_lanes([&](int lane) {
    if (execution.operand(2)[lane] == 0) return;
    std::vector<std::byte> contents(ir::chunk_bytes);
    from_registers(execution, lane, 4, contents.data());
    Storage& block = execution.peer(lane);
    start_transfer(execution.warp, block.shared, block.barriers,
                   execution.range(execution.address(lane), ir::chunk_bytes), std::move(contents),
                   execution.operand(3)[lane]);
  });
}

void tensor_store(const Execution& execution) {
  execution.warp.for_active_lanes([&](int lane) {
    const Box box(execution, lane);
    if (!box.starts_inside()) fault("out of bounds: a TMA store can't start at a negative coordinate");
    execution.defer(ir::Queue::tensor_stores, [execution, box, issued = box.outgoing(execution)] {
      if (box.outgoing(execution) != issued) fault("missing wait: the source was overwritten");
      box.for_chunks([&](ir::Word offset, ir::Word address, int bytes) {
        if (bytes == 0) return;
        std::memcpy(execution.launch.global(address, bytes, ir::chunk_bytes, Access::write), &issued[offset], bytes);
      });
    });
  });
}

}  // namespace attnjit::sim
