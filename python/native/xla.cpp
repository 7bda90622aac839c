#include "python/native/xla.hpp"

#include <ranges>
#include <span>

#include "bindings/named_call.hpp"
#include "python/native/devices.hpp"

namespace attnjit::python {
namespace {

using xla::Element;

// XLA's own failures are passed back to it as they are.
struct XlaFailure {
  xla::Error* error;
};

void check(xla::Error* error) {
  if (error != nullptr) throw XlaFailure{error};  // NOLINT(bugprone-std-exception-baseclass)
}

class Attributes {
 public:
  explicit Attributes(const xla::Attributes& all) : all_(all) {}

  std::string_view text(std::string_view name) const { return view(*static_cast<const xla::Text*>(find(name))); }
  int whole(std::string_view name) const { return scalar<std::int32_t>(name); }
  float real(std::string_view name) const { return scalar<float>(name); }
  bool has(std::string_view name) const { return place(name) < all_.count; }

 private:
  static std::string_view view(const xla::Text& text) { return {text.data, text.size}; }

  std::int64_t place(std::string_view name) const {
    return std::ranges::find(all_.names, all_.names + all_.count, name, [](auto* each) { return view(*each); }) -
           all_.names;
  }

  const void* find(std::string_view name) const {
    if (!has(name)) throw UsageError("the call has no attribute " + std::string(name));
    return all_.values[place(name)];
  }

  template <class T>
  T scalar(std::string_view name) const {
    return *static_cast<const T*>(static_cast<const xla::Scalar*>(find(name))->value);
  }

  const xla::Attributes& all_;
};

Config config_of(const Attributes& of) {
  Config config;
  config.mask = {of.whole("causal") != 0, parse_align(of.text("align")), {of.whole("left"), of.whole("right")},
                 of.whole("chunk"),       of.whole("block_size"),        of.whole("index_block")};
  if (of.has("scale")) config.scale = of.real("scale");
  config.softcap = of.real("softcap");
  config.dropout = of.real("dropout");
  config.score_function = of.text("score_function");
  config.mask_function = of.text("mask_function");
  config.deterministic = of.whole("deterministic") != 0;
  config.batch_invariant = of.whole("batch_invariant") != 0;
  config.schedule = parse_schedule(of.text("schedule"));
  return config;
}

Tensor view_of(std::string_view name, const xla::Buffer& buffer) {
  // JAX has no 64-bit integers unless they are turned on, so the seed and the offset come as two words.
  if (buffer.element == Element::u32 && buffer.rank == 1 && buffer.shape[0] == 2)
    return {buffer.data, DType::i64, Dims{1}, Dims{1}};
  constexpr auto types = std::to_array<std::pair<Element, DType>>({{Element::f16, DType::f16},
                                                                   {Element::bf16, DType::bf16},
                                                                   {Element::f32, DType::f32},
                                                                   {Element::e4m3fn, DType::e4m3},
                                                                   {Element::e4m3fnuz, DType::e4m3fnuz},
                                                                   {Element::e5m2, DType::e5m2},
                                                                   {Element::s8, DType::i8},
                                                                   {Element::s32, DType::i32},
                                                                   {Element::s64, DType::i64},
                                                                   {Element::pred, DType::boolean}});
  const auto* found = std::ranges::find(types, buffer.element, &std::pair<Element, DType>::first);
  if (found == types.end()) throw UsageError(std::string(name) + " has a type that attnjit lacks");
  const Dims shape = buffer.rank == 0 ? Dims{1} : Dims(std::span<const std::int64_t>(buffer.shape, buffer.rank));
  return {buffer.data, found->second, shape, contiguous_strides(shape)};
}

void add_all(tools::NamedCall& call, std::string_view names, const xla::Buffers& buffers) {
  std::int64_t n = 0;
  for (const auto word : std::views::split(names, ' ')) {
    if (n == buffers.count) throw UsageError("the call has more names than arrays");
    const std::string_view name(word.begin(), word.end());
    call.add(name, view_of(name, *buffers.buffers[n++]));
  }
}

// Memory from XLA's allocator. That is ordered by the stream, so it can be returned as soon as the work is enqueued.
class Scratch {
 public:
  explicit Scratch(const xla::CallFrame& frame) : frame_(frame) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    for (xla::Free& block : blocks_) frame_.api->free(&block);
  }

  void* allocate(std::size_t bytes) {
    xla::Allocate request{.context = frame_.context, .bytes = bytes, .alignment = 16};
    check(frame_.api->allocate(&request));
    return blocks_.emplace_back(xla::Free{.context = frame_.context, .bytes = bytes, .data = request.data}).data;
  }

 private:
  const xla::CallFrame& frame_;
  std::vector<xla::Free> blocks_;
};

void run(const xla::CallFrame& frame, Platform platform) {
  const Attributes attributes(frame.attributes);
  tools::NamedCall call;
  add_all(call, attributes.text("inputs"), frame.inputs);
  add_all(call, attributes.text("outputs"), frame.outputs);

  RunOptions options{.multiprocessor_margin = attributes.whole("multiprocessor_margin")};
  Scratch scratch(frame);
  xla::GetOrdinal place{.context = frame.context};
  if (platform != Platform::cpu) {
    xla::GetStream stream{.context = frame.context};
    check(frame.api->get_stream(&stream));
    check(frame.api->get_ordinal(&place));
    options.stream = static_cast<Stream>(stream.stream);
    options.allocate = [&](std::size_t bytes) { return scratch.allocate(bytes); };
  }
  const auto pass = attributes.whole("backward") != 0 ? &tools::NamedCall::backward : &tools::NamedCall::forward;
  (call.*pass)(device_at(platform, place.ordinal), config_of(attributes), options);
}

template <Platform Where>
xla::Error* handle(xla::CallFrame* frame) {
  if (xla::Extension* extension = frame->header.extensions;
      extension != nullptr && extension->type == xla::metadata_extension) {
    extension->metadata->version = {};
    extension->metadata->traits = 0;
    return nullptr;
  }
  const auto report = [&](const std::exception& error, std::int32_t code) {
    xla::CreateError request{.message = error.what(), .code = code};
    return frame->api->create_error(&request);
  };
  try {
    run(*frame, Where);
    return nullptr;
  } catch (const XlaFailure& failure) {
    return failure.error;
  } catch (const UsageError& error) {
    return report(error, xla::invalid_argument);
  } catch (const std::exception& error) {
    return report(error, xla::internal);
  }
}

}  // namespace

xla::Handler* xla_handler(const char* platform) {
  if (std::string_view(platform) == "cpu") return handle<Platform::cpu>;
  return std::string_view(platform) == "cuda" ? handle<Platform::cuda> : handle<Platform::hip>;
}

}  // namespace attnjit::python
