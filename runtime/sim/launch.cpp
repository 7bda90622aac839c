#include "runtime/sim/launch.hpp"

#include <algorithm>
#include <bit>

#include "ir/fragments.hpp"
#include "runtime/sim/fault.hpp"

namespace attnjit::sim {
namespace {

// Checks a tensor map against the limits that the CUDA driver puts on one.
bool is_valid(const ir::TensorMap<ir::Word>& map) {
  const auto valid_size = [](ir::Word size) { return size >= 1 && size <= ir::Word{1} << 32; };
  const auto valid_stride = [](ir::Word stride) {
    return stride >= 0 && stride < ir::Word{1} << 40 && stride % ir::chunk_bytes == 0;
  };
  return map.address != 0 && map.address % ir::chunk_bytes == 0 && std::ranges::all_of(map.sizes, valid_size) &&
         std::ranges::all_of(map.strides, valid_stride) && std::ranges::max(map.box) <= 256;
}

}  // namespace

Launch::Launch(const Code& code, const ir::RecipeValues& values, std::span<const runtime::Region> regions)
    : code(code), regions_(regions) {
  for (const ir::Parameter& parameter : code.kernel.parameters) {
    arguments.push_back(parameter.map ? std::ssize(maps) : values(parameter.source));
    if (!parameter.map) continue;
    maps.push_back(parameter.map->transform(std::cref(values)));
    if (!is_valid(maps.back())) device_error("{}: TMA can't take the tensor map {}", code.kernel.name, parameter.name);
  }
}

std::byte* Launch::global(ir::Word address, int bytes, int alignment, Access access) const {
  if (address % alignment != 0) fault("misaligned: global address {:#x} is no multiple of {}", address, alignment);
  const auto begin = static_cast<std::uintptr_t>(address);
  const runtime::Region* nearest = nullptr;
  for (const runtime::Region& region : regions_) {
    const bool inside = region.begin <= begin && begin < region.end && begin + bytes <= region.end;
    if (inside && (region.writable || access == Access::read)) return std::bit_cast<std::byte*>(begin);
    if (region.begin <= begin && (nearest == nullptr || region.begin > nearest->begin)) nearest = &region;
  }
  const char* verb = access == Access::read ? "reads" : "writes";
  if (nearest == nullptr) fault("out of bounds: {} global address {:#x}, below every tensor", verb, address);
  fault("out of bounds: {} {} bytes at offset {} of {}, which has {} {} bytes", verb, bytes, begin - nearest->begin,
        nearest->name, nearest->end - nearest->begin, nearest->writable ? "writable" : "read-only");
}

}  // namespace attnjit::sim
