// Reading and writing safetensors files.
#pragma once

#include <ostream>

#include "files/tensor_files.hpp"

namespace attnjit::tools {

/// `size` is the file's size in bytes.
StoredTensors read_safetensors_header(const std::filesystem::path& path, std::uint64_t size);

void write_safetensors(std::ostream& stream, const HostTensors& tensors);

}  // namespace attnjit::tools
