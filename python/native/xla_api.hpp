// The part of XLA's foreign function interface that attnjit uses. It is declared here so that building needs no jaxlib,
// and tests/python/test_jax.py compares it with jaxlib's header.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace attnjit::xla {

/// The declarations are those of this version. XLA takes handlers of older minor versions than its own.
constexpr int major_version = 0;
constexpr int minor_version = 3;

enum class Element : std::int32_t {  // NOLINT(performance-enum-size)
  pred = 1,
  s8 = 2,
  s32 = 4,
  s64 = 5,
  u32 = 8,
  f16 = 10,
  f32 = 11,
  bf16 = 16,
  e5m2 = 19,
  e4m3fn = 20,
  e4m3fnuz = 25,
};

constexpr std::int32_t invalid_argument = 3;
constexpr std::int32_t internal = 13;
constexpr std::int32_t metadata_extension = 1;

struct Extension;

/// Most structures start with their own size and a list of extensions.
struct Header {
  std::size_t size;
  Extension* extensions = nullptr;
};

struct Version {
  Header header{sizeof(Version)};
  int major = major_version;
  int minor = minor_version;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

/// XLA asks for a handler's metadata by calling it with this extension. `metadata` exists only for that type.
struct Extension {
  std::size_t size;
  std::int32_t type;
  Extension* next;
  Metadata* metadata;
};

struct Buffer {
  Header header;
  Element element;
  void* data;
  std::int64_t rank;
  std::int64_t* shape;
};

struct Text {
  const char* data;
  std::size_t size;
};

struct Scalar {
  Element element;
  void* value;
};

struct Buffers {
  Header header;
  std::int64_t count;
  void* kinds;
  Buffer** buffers;
};

/// Each value is a Text or a Scalar.
struct Attributes {
  Header header;
  std::int64_t count;
  void* kinds;
  Text** names;
  void** values;
};

struct Error;
struct Context;

struct CreateError {
  Header header{sizeof(CreateError)};
  const char* message;
  std::int32_t code;
};

struct GetStream {
  Header header{sizeof(GetStream)};
  Context* context;
  void* stream = nullptr;
};

struct Allocate {
  Header header{sizeof(Allocate)};
  Context* context;
  std::size_t bytes;
  std::size_t alignment;
  void* data = nullptr;
};

struct Free {
  Header header{sizeof(Free)};
  Context* context;
  std::size_t bytes;
  void* data;
};

struct GetOrdinal {
  Header header{sizeof(GetOrdinal)};
  Context* context;
  std::int32_t ordinal = 0;
};

struct Api {
  Header header;
  Version version;
  void* internal;
  Error* (*create_error)(CreateError*);
  std::array<void*, 3> unused_of_errors_and_handlers;
  Error* (*get_stream)(GetStream*);
  std::array<void*, 4> unused_of_state;
  Error* (*allocate)(Allocate*);
  Error* (*free)(Free*);
  std::array<void*, 6> unused_of_threads;
  Error* (*get_ordinal)(GetOrdinal*);
};

struct CallFrame {
  Header header;
  const Api* api;
  Context* context;
  std::int32_t stage;
  Buffers inputs;
  Buffers outputs;
  Attributes attributes;
};

using Handler = Error*(CallFrame*);

}  // namespace attnjit::xla
