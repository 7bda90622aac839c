// The offsets of fields are those of PKWARE's APPNOTE, section 4.3.
#include "files/zip.hpp"

#include <zlib.h>

#include <algorithm>
#include <memory>

#include <fmt/core.h>

#include "files/tensor_files.hpp"

namespace attnjit::tools {
namespace {

constexpr std::uint64_t max_directory_bytes = 16 << 20;
constexpr std::uint64_t max_deflate_ratio = 1032;
// A 32-bit field holds this value when its real value is in a ZIP64 record.
constexpr std::uint64_t elsewhere = 0xffffffff;
constexpr std::uint64_t piece_bytes = 1 << 20;
constexpr std::uint64_t least_piece_bytes = 4096;

std::string read_directory(const std::filesystem::path& archive, std::uint64_t size) {
  // The tail must hold the ZIP64 locator, the end record and the longest comment that may follow them.
  const std::uint64_t tail_bytes = std::min<std::uint64_t>(size, 20 + 22 + 0xffff);
  const std::string tail = read_at(archive, size - tail_bytes, tail_bytes);
  const std::size_t end = tail.rfind("PK\5\6");
  if (end == std::string::npos) throw UsageError("cut short: the archive has no directory");
  std::uint64_t bytes = number_at(tail, end + 12, 4);
  std::uint64_t offset = number_at(tail, end + 16, 4);
  if (end >= 20 && tail.compare(end - 20, 4, "PK\6\7") == 0) {
    const std::string wide = read_at(archive, number_at(tail, end - 12, 8), 56);
    bytes = number_at(wide, 40, 8);
    offset = number_at(wide, 48, 8);
  }
  if (bytes > std::min(size, max_directory_bytes))
    throw UsageError(fmt::format("the archive claims a directory of {} bytes; it can have {}", bytes,
                                 std::min(size, max_directory_bytes)));
  return read_at(archive, offset, bytes);
}

void read_wide_fields(std::string_view extras, ZipMember& member) {
  for (std::size_t at = 0; at < extras.size(); at += 4 + number_at(extras, at + 2, 2)) {
    if (number_at(extras, at, 2) != 1) continue;
    std::size_t next = at + 4;
    for (std::uint64_t* field : {&member.bytes, &member.packed_bytes, &member.header_offset}) {
      if (*field != elsewhere) continue;
      *field = number_at(extras, next, 8);
      next += 8;
    }
  }
}

// Fills each of `parts` in turn, from the start of the member's packed data.
void inflate_into(const ZipMember& member, std::uint64_t start, std::initializer_list<std::span<std::byte>> parts) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  std::string input;
  for (std::span<std::byte> rest : parts) {
    while (!rest.empty()) {
      if (stream.avail_in == 0) {
        input = read_at(member.archive, start + stream.total_in,
                        std::min({piece_bytes, std::max<std::uint64_t>(rest.size(), least_piece_bytes),
                                  member.packed_bytes - stream.total_in}));
        stream.next_in = reinterpret_cast<Bytef*>(input.data());
        stream.avail_in = input.size();
      }
      const std::size_t room = std::min(rest.size(), piece_bytes);
      stream.next_out = reinterpret_cast<Bytef*>(rest.data());
      stream.avail_out = room;
      const int status = inflate(&stream, Z_NO_FLUSH);
      if (status != Z_OK && (status != Z_STREAM_END || stream.avail_out > 0))
        throw UsageError(fmt::format("damaged: {} can't be inflated", member.name));
      rest = rest.subspan(room - stream.avail_out);
    }
  }
}

}  // namespace

void ZipMember::read(std::uint64_t offset, std::span<std::byte> to) const {
  constexpr std::size_t fixed_bytes = 30;
  const std::string header = read_at(archive, header_offset, fixed_bytes);
  const std::uint64_t start = header_offset + fixed_bytes + number_at(header, 26, 2) + number_at(header, 28, 2);
  std::vector<std::byte> before(offset);
  if (deflated) {
    inflate_into(*this, start, {before, to});
  } else {
    read_at(archive, start, before);
    read_at(archive, start + offset, to);
  }
  if (offset + to.size() < bytes) return;
  uLong found = 0;
  for (const std::span<std::byte> part : {std::span(before), to}) {
    if (!part.empty()) found = crc32_z(found, reinterpret_cast<const Bytef*>(part.data()), part.size());
  }
  if (found != crc) throw UsageError(fmt::format("damaged: the checksum of {} is wrong", name));
}

std::vector<ZipMember> list_zip(const std::filesystem::path& archive, std::uint64_t size) {
  constexpr std::size_t fixed_bytes = 46;
  const std::string directory = read_directory(archive, size);
  std::vector<ZipMember> members;
  std::uint64_t packed_bytes = 0;
  for (std::string_view rest = directory; !rest.empty();) {
    const std::size_t name_bytes = number_at(rest, 28, 2);
    const std::size_t extra_bytes = number_at(rest, 30, 2);
    const std::size_t all_bytes = fixed_bytes + name_bytes + extra_bytes + number_at(rest, 32, 2);
    if (!rest.starts_with("PK\1\2") || all_bytes > rest.size()) throw UsageError("the archive's directory is damaged");
    const std::uint64_t method = number_at(rest, 10, 2);
    ZipMember& member = members.emplace_back(
        ZipMember{archive, std::string(rest.substr(fixed_bytes, name_bytes)), number_at(rest, 24, 4),
                  number_at(rest, 20, 4), number_at(rest, 42, 4), number_at(rest, 16, 4), method == Z_DEFLATED});
    read_wide_fields(rest.substr(fixed_bytes + name_bytes, extra_bytes), member);
    if ((method != 0 && !member.deflated) || number_at(rest, 8, 2) % 2 == 1)
      throw UsageError(fmt::format("{} is encrypted, or compressed otherwise than numpy does", member.name));
    if (member.packed_bytes > size || member.bytes > member.packed_bytes * (member.deflated ? max_deflate_ratio : 1))
      throw UsageError(fmt::format("damaged: {} claims more bytes than the archive can hold", member.name));
    // Members that share their bytes could make a small archive take very long to read.
    packed_bytes += member.packed_bytes;
    if (packed_bytes > size) throw UsageError("damaged: the archive's members overlap");
    rest.remove_prefix(all_bytes);
  }
  return members;
}

}  // namespace attnjit::tools
