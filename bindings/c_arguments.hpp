// Converting the structs of the C ABI to those of the C++ API.
#pragma once

#include <cstring>
#include <limits>
#include <span>

#include "attnjit/attnjit.h"
#include "bindings/named_call.hpp"

namespace attnjit::c {

template <class Pointer>
Pointer* required(Pointer* pointer, const char* name) {
  if (pointer == nullptr) throw UsageError(std::string(name) + " is null");
  return pointer;
}

inline std::string text_of(const char* text) { return text == nullptr ? "" : text; }

inline int saturated(std::int64_t number) {
  constexpr std::int64_t most = std::numeric_limits<int>::max();
  return static_cast<int>(std::clamp(number, -most, most));
}

template <class Struct>
std::size_t size_tag(const Struct* given, const char* name) {
  constexpr std::size_t largest = 4096;
  const std::size_t size = given->size;
  if (size >= sizeof size && size <= largest && size % alignof(Struct) == 0) return size;
  throw UsageError(std::string("the size of ") + name + " is " + std::to_string(size) +
                   "; set it to the struct's sizeof");
}

/// Copies a struct whose caller may have been compiled against an older or a newer header. Fields that the caller's
/// struct lacks are read as zero. Fields that only the caller's struct has must be zero, or the call is refused.
template <class Struct>
Struct read(const Struct* given, const char* name) {
  Struct known{};
  if (given == nullptr) return known;
  const std::span bytes(reinterpret_cast<const char*>(given), size_tag(given, name));
  const std::size_t common = std::min(bytes.size(), sizeof known);
  if (std::ranges::any_of(bytes.subspan(common), [](char byte) { return byte != 0; })) {
    throw UsageError(std::string(name) + " uses a field that attnjit " + std::string(version()) + " doesn't know");
  }
  std::memcpy(&known, given, common);
  return known;
}

inline Config config_of(const attnjit_config* given) {
  const attnjit_config from = read(given, "the configuration");
  Config config;
  config.mask = {.causal = from.causal != 0,
                 .align = from.top_left != 0 ? Align::top_left : Align::bottom_right,
                 .chunk = from.chunk};
  if (from.window != nullptr) config.mask.window = {from.window[0], from.window[1]};
  if (from.block_size != 0) config.mask.block_size = from.block_size;
  if (from.index_block != 0) config.mask.index_block = saturated(from.index_block);
  if (from.scale != nullptr) config.scale = *from.scale;
  config.softcap = from.softcap;
  config.dropout = from.dropout;
  config.score_function = text_of(from.score_function);
  config.mask_function = text_of(from.mask_function);
  config.deterministic = from.deterministic != 0;
  config.batch_invariant = from.batch_invariant != 0;
  config.schedule = parse_schedule(text_of(from.schedule));
  return config;
}

inline RunOptions options_of(const attnjit_run_options* given) {
  const attnjit_run_options from = read(given, "the options");
  return {.stream = from.stream,
          .workspace = {from.workspace, from.workspace_size},
          .seed = from.seed,
          .offset = from.offset,
          .multiprocessor_margin = saturated(from.multiprocessor_margin)};
}

inline DeviceOptions options_of(const attnjit_device_options* given) {
  const attnjit_device_options from = read(given, "the device's options");
  DeviceOptions options;
  if (from.target != nullptr) options.target = Target::parse(from.target);
  if (from.multiprocessor_margin != nullptr) options.multiprocessor_margin = *from.multiprocessor_margin;
  return options;
}

inline tools::NamedCall call_of(const attnjit_tensor* tensors, std::size_t count) {
  constexpr std::array dtypes{DType::f16, DType::bf16, DType::f32,     DType::e4m3, DType::e4m3fnuz,
                              DType::i32, DType::i64,  DType::boolean, DType::e5m2, DType::i8};
  tools::NamedCall call;
  const auto* next = reinterpret_cast<const char*>(tensors);
  for (std::size_t n = 0; n < count; ++n) {
    const attnjit_tensor from = read(required(reinterpret_cast<const attnjit_tensor*>(next), "tensors"), "a tensor");
    next += from.size;
    const std::string_view name = required(from.name, "a tensor's name");
    if (from.dtype < ATTNJIT_F16 || from.dtype > ATTNJIT_I8)
      throw UsageError(std::string(name) + " has the unknown dtype " + std::to_string(from.dtype));
    if (from.rank < 1 || from.rank > Dims::max_rank)
      throw UsageError(std::string(name) + " has rank " + std::to_string(from.rank) + "; it must be from 1 to 6");
    const Dims shape(std::span(required(from.shape, "a tensor's shape"), from.rank));
    call.add(name, {from.data, dtypes.at(from.dtype - ATTNJIT_F16), shape,
                    from.strides == nullptr ? contiguous_strides(shape) : Dims(std::span(from.strides, from.rank))});
  }
  return call;
}

/// Reads the tensors of a call that launches nothing, in which a tensor's address may be null.
inline tools::NamedCall shapes_of(const attnjit_tensor* tensors, std::size_t count) {
  tools::NamedCall call = call_of(tensors, count);
  call.invent_addresses();
  return call;
}

}  // namespace attnjit::c
