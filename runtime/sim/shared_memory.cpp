#include "runtime/sim/shared_memory.hpp"

#include <algorithm>

#include "runtime/sim/fault.hpp"

namespace attnjit::sim {
namespace {

constexpr int word_bytes = 4;

// An access to part of a word counts as one to all of it.
int words_in(const SharedMemory::Range& range) { return std::max(range.bytes / word_bytes, 1); }

}  // namespace

SharedMemory::SharedMemory(const ir::Kernel& kernel, int warps)
    : kernel_(kernel),
      warps_(warps),
      data_(kernel.shared_bytes()),
      writes_(data_.size() / word_bytes),
      reads_(warps + (kernel.has_tensor_memory() ? 1 : 0), std::vector<Time>(writes_.size())),
      fences_(reads_.size()),
      fenced_(reads_.size()) {
  if (std::ranges::any_of(kernel.body, ir::is_refill, &ir::Instruction::op)) generic_reads_ = reads_;
}

void SharedMemory::reset(Time start) {
  start_ = start;
  for (std::vector<Time>& times : fences_) times = {start - 1};
}

int SharedMemory::buffer_at(int address) const {
  int buffer = static_cast<int>(kernel_.buffers.size()) - 1;
  while (buffer > 0 && base + kernel_.buffers[buffer].offset > address) --buffer;
  return buffer;
}

int SharedMemory::locate(const Range& range) const {
  const ir::SharedBuffer& buffer = kernel_.buffers[range.buffer];
  const ir::Word offset = range.address - base - buffer.offset;
  if (offset < 0 || offset + range.bytes > buffer.bytes) {
    fault("out of bounds: {} bytes at offset {} of shared buffer '{}', which has {}", range.bytes, offset, buffer.name,
          buffer.bytes);
  }
  if (range.address % range.alignment != 0) {
    fault("misaligned: offset {} of shared buffer '{}' is no multiple of {}", offset, buffer.name, range.alignment);
  }
  return static_cast<int>(range.address - base);
}

const std::byte* SharedMemory::read(const Range& range, const Agent& reader, Proxy proxy) {
  const int offset = locate(range);
  const int first = offset / word_bytes;
  const int words = words_in(range);
  for (int word = first; word < first + words; ++word) {
    const LastWrite& last = writes_[word];
    if (word > first && last == writes_[word - 1]) continue;
    if (last.time < start_) fault("unwritten memory: reads {}, which nothing has written", place(range, word));
    check_after_write(range, word, reader, "reads");
    if (proxy == Proxy::async && last.proxy == Proxy::generic && !is_fenced(last, reader)) {
      fault("missing proxy fence: reads {}, which {} wrote with no fence since", place(range, word), name(last.agent));
    }
  }
  std::fill_n(&reads_[reader.id][first], words, reader.now());
  if (proxy == Proxy::generic && !generic_reads_.empty())
    std::fill_n(&generic_reads_[reader.id][first], words, reader.now());
  return &data_[offset];
}

std::byte* SharedMemory::write(const Range& range, const Agent& writer) {
  begin_write(range, writer);
  return finish_write(range, writer, Proxy::generic);
}

void SharedMemory::begin_write(const Range& range, const Agent& issuer, Proxy proxy) {
  const int first = locate(range) / word_bytes;
  const int end = first + words_in(range);
  for (int warp = 0; warp < std::ssize(reads_); ++warp) {
    for (int word = first; word < end; ++word) {
      if (reads_[warp][word] <= issuer.clock.seen[warp]) continue;
      fault("race: writes {}, which {} read with no barrier between", place(range, word), name(warp));
    }
  }
  if (proxy == Proxy::async) check_fenced_reads(range, issuer);
  for (int word = first; word < end; ++word) {
    if (writes_[word].time >= start_) check_after_write(range, word, issuer, "writes");
    writes_[word] = {.time = issuer.now(), .agent = static_cast<std::uint8_t>(issuer.id), .in_flight = true};
  }
}

std::byte* SharedMemory::finish_write(const Range& range, const Agent& writer, Proxy proxy) {
  const int offset = locate(range);
  std::fill_n(&writes_[offset / word_bytes], words_in(range),
              LastWrite{.time = writer.now(), .agent = static_cast<std::uint8_t>(writer.id), .proxy = proxy});
  return &data_[offset];
}

void SharedMemory::check_after_write(const Range& range, int word, const Agent& agent, const char* verb) const {
  const LastWrite& last = writes_[word];
  if (last.in_flight) {
    fault("missing wait: {} {} while a copy by {} is still in flight to it", verb, place(range, word),
          name(last.agent));
  }
  if (last.time > agent.clock.seen[last.agent]) {
    fault("race: {} {}, which {} wrote with no barrier between", verb, place(range, word), name(last.agent));
  }
}

Time SharedMemory::last_fence(int warp, const Agent& agent) const {
  const std::vector<Time>& times = fences_[warp];
  return *std::prev(std::lower_bound(times.begin() + 1, times.end(), agent.clock.seen[warp]));
}

void SharedMemory::proxy_fence(Agent& warp) {
  fenced_[warp.id] = warp.clock;
  fences_[warp.id].push_back(warp.clock.seen[warp.id]++);
}

bool SharedMemory::is_fenced(const LastWrite& write, const Agent& reader) const {
  return write.time <= last_fence(write.agent, reader) || write.time <= fenced_[reader.id].seen[write.agent];
}

void SharedMemory::check_fenced_reads(const Range& range, const Agent& issuer) const {
  const int first = locate(range) / word_bytes;
  for (int warp = 0; warp < std::ssize(generic_reads_); ++warp) {
    const Time fence = last_fence(warp, issuer);
    for (int word = first; word < first + range.bytes / word_bytes; ++word) {
      if (generic_reads_[warp][word] <= fence) continue;
      fault("missing proxy fence: TMA writes {}, which {} read with no fence since", place(range, word), name(warp));
    }
  }
}

std::string SharedMemory::place(const Range& range, int word) const {
  const ir::SharedBuffer& buffer = kernel_.buffers[range.buffer];
  return fmt::format("offset {} of shared buffer '{}'", word * word_bytes - buffer.offset, buffer.name);
}

std::string SharedMemory::name(int agent) const {
  if (agent < warps_) return fmt::format("warp {}", agent);
  return agent < std::ssize(reads_) ? "the tensor cores" : "TMA";
}

}  // namespace attnjit::sim
