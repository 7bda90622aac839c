// Reading the members of a ZIP archive, stored or deflated.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace attnjit::tools {

/// One file in an archive. A damaged archive is reported with a UsageError.
struct ZipMember {
  /// Fills `to` from this offset in the member's contents. A read that reaches their end also checks their CRC.
  void read(std::uint64_t offset, std::span<std::byte> to) const;

  std::filesystem::path archive;
  std::string name;
  std::uint64_t bytes = 0;
  std::uint64_t packed_bytes = 0;
  std::uint64_t header_offset = 0;
  std::uint64_t crc = 0;
  bool deflated = false;
};

/// `size` is the archive's size in bytes.
std::vector<ZipMember> list_zip(const std::filesystem::path& archive, std::uint64_t size);

}  // namespace attnjit::tools
