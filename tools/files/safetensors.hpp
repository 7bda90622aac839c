// Reading and writing safetensors files.
#pragma once

#include <functional>
#include <string_view>

#include "files/tensor_files.hpp"

namespace attnjit::tools {

/// `size` is the file's size in bytes.
StoredTensors read_safetensors_header(const std::filesystem::path& path, std::uint64_t size);

/// Gives `write` the bytes of the file, piece by piece.
void write_safetensors(const HostTensors& tensors, const std::function<void(std::string_view)>& write);

}  // namespace attnjit::tools
