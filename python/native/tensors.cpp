#include "python/native/tensors.hpp"

#include <nanobind/stl/string_view.h>

#include <bit>
#include <span>

#include "python/native/devices.hpp"

namespace attnjit::python {
namespace {

DType dtype_of(std::string_view name, const nb::dlpack::dtype& dtype) {
  using enum nb::dlpack::dtype_code;
  constexpr auto codes = std::to_array<std::pair<DType, nb::dlpack::dtype_code>>({{DType::f16, Float},
                                                                                  {DType::bf16, Bfloat},
                                                                                  {DType::f32, Float},
                                                                                  {DType::e4m3, Float8_E4M3FN},
                                                                                  {DType::e4m3fnuz, Float8_E4M3FNUZ},
                                                                                  {DType::e5m2, Float8_E5M2},
                                                                                  {DType::i8, Int},
                                                                                  {DType::i32, Int},
                                                                                  {DType::i64, Int},
                                                                                  {DType::boolean, Bool}});
  for (const auto& [ours, code] : codes) {
    if (dtype.code == static_cast<int>(code) && dtype.bits == 8 * size_of(ours) && dtype.lanes == 1) return ours;
  }
  throw UsageError(std::string(name) + " has a type of " + std::to_string(dtype.bits) +
                   " bits that attnjit lacks; it takes f16, bf16, f32, e4m3, e4m3fnuz, e5m2, i8, i32, i64 and bool");
}

}  // namespace

bool Outputs::contains(std::string_view name) const {
  const tools::TensorInfo* row = attention::find_tensor(name);
  if (row == nullptr || row->role_in(job).access != tools::Access::write) return false;
  return !row->yields_name || config == nullptr || std::ranges::count(indexed_tensors(*config), name) == 0;
}

// This mirrors version 1 of DLPack's exchange API, a table of C functions that lend a tensor with no Python call.
struct Borrowed::ExchangeApi {
  std::uint32_t major, minor;
  std::array<void*, 4> unused;
  int (*describe)(void* tensor, nb::dlpack::dltensor* description);
  int (*current_stream)(int device_type, std::int32_t device, void** stream);
};

Borrowed::Borrowed(const nb::dict& tensors, Outputs outputs, std::optional<Stream> stream)
    : outputs_(outputs), stream_(stream) {
  kept_.reserve(2 * tensors.size() + 1);
  for (const auto& [key, tensor] : tensors) {
    if (tensor.is_none()) continue;
    kept_.push_back(nb::borrow(key));
    const auto name = nb::cast<std::string_view>(key);
    call.add(name, view_of(name, tensor));
  }
}

void Borrowed::learn_type(nb::handle type) {
  type_ = type;
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const bool offered = PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0;
  const auto* api =
      static_cast<const ExchangeApi*>(offered ? PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api") : nullptr);
  api_ = api != nullptr && api->major == 1 && api->describe != nullptr ? api : nullptr;
  if (api_ != nullptr) stream_api_ = api_;
  is_neg_ = nb::getattr(type, "is_neg", nb::none());
  from_pytorch_ |= !is_neg_.is_none();
}

// PyTorch can negate a tensor by setting a flag, for which DLPack has no place.
nb::object Borrowed::without_lazy_negation(const std::string_view& name, nb::handle tensor) const {
  if (is_neg_.is_none() || !is_neg_(tensor).is(Py_True)) return nb::borrow(tensor);
  // The copy is made on PyTorch's current stream, which a stream of the caller's choice would not wait for.
  if (outputs_.contains(name) || stream_)
    throw UsageError(std::string(name) + " is lazily negated; pass the result of its resolve_neg()");
  return tensor.attr("resolve_neg")();
}

nb::dlpack::dltensor Borrowed::describe(const std::string_view& name, nb::handle tensor) {
  nb::dlpack::dltensor description;
  if (api_ != nullptr) {
    if (api_->describe(tensor.ptr(), &description) != 0) throw nb::python_error();
    return description;
  }
  nb::ndarray<nb::ro>& array = arrays_.emplace_back();
  if (!nb::try_cast(tensor, array, false)) throw UsageError(std::string(name) + " is no tensor that DLPack can lend");
  if (nb::ndarray<> writable; outputs_.contains(name) && !nb::try_cast(tensor, writable, false))
    throw UsageError(std::string(name) + " is read-only");
  return {const_cast<void*>(array.data()),
          {array.device_type(), array.device_id()},
          static_cast<std::int32_t>(array.ndim()),
          array.dtype(),
          const_cast<std::int64_t*>(array.shape_ptr()),
          const_cast<std::int64_t*>(array.stride_ptr()),
          0};
}

Tensor Borrowed::view_of(const std::string_view& name, nb::handle tensor) {
  if (!tensor.type().is(type_)) learn_type(tensor.type());
  const nb::dlpack::dltensor from = describe(name, kept_.emplace_back(without_lazy_negation(name, tensor)));
  if (!place_) {
    place_ = from.device;
    first_ = name;
  }
  if (from.device.device_type != place_->device_type || from.device.device_id != place_->device_id) {
    throw UsageError(std::string(name) + " is on another device than " + std::string(first_));
  }
  const Dims shape = from.ndim == 0 ? Dims{1} : Dims(std::span<const std::int64_t>(from.shape, from.ndim));
  const bool dense = from.ndim == 0 || from.strides == nullptr;
  return {static_cast<char*>(from.data) + from.byte_offset, dtype_of(name, from.dtype), shape,
          dense ? contiguous_strides(shape) : Dims(std::span<const std::int64_t>(from.strides, from.ndim))};
}

Device Borrowed::device() const {
  if (!place_) throw UsageError("there are no tensors");
  switch (place_->device_type) {
    case nb::device::cpu::value: return device_at(Platform::cpu, 0);
    case nb::device::cuda::value: return device_at(Platform::cuda, place_->device_id);
    case nb::device::rocm::value: return device_at(Platform::hip, place_->device_id);
    default: throw UsageError(std::string(first_) + " is on a device that is not the CPU, CUDA or ROCm");
  }
}

Stream Borrowed::stream() const {
  Stream stream = stream_.value_or(nullptr);
  if (stream_ || !place_ || place_->device_type == nb::device::cpu::value) return stream;
  if (stream_api_ != nullptr) {
    if (stream_api_->current_stream(place_->device_type, place_->device_id, &stream) != 0) throw nb::python_error();
  } else if (from_pytorch_) {
    // Older releases of PyTorch lack the exchange API.
    const nb::object current = nb::module_::import_("torch").attr("cuda").attr("current_stream")(place_->device_id);
    stream = std::bit_cast<Stream>(nb::cast<std::uintptr_t>(current.attr("cuda_stream")));
  }
  return stream;
}

}  // namespace attnjit::python
