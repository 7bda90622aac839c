// Reading numpy's .npy files, and archives of them.
#pragma once

#include "files/tensor_files.hpp"

namespace attnjit::tools {

constexpr std::string_view npy_magic = "\x93NUMPY";

// In both of these, `size` is the file's size in bytes.
StoredTensor read_npy_header(const std::filesystem::path& path, std::uint64_t size);
StoredTensors read_npz_headers(const std::filesystem::path& path, std::uint64_t size);

}  // namespace attnjit::tools
