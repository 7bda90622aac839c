// Holds our declarations of HIP to AMD's headers.
#include "harness/catch.hpp"

#if __has_include(<hip/hip_runtime_api.h>)
#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are AMD's.
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
// NOLINTEND(bugprone-reserved-identifier)
#include <hip/hip_runtime_api.h>

#include "harness/signature.hpp"
#include "runtime/hip/api.hpp"

namespace attnjit::hip {
TEST_CASE("The HIP table agrees with AMD's headers", "[hip-headers]") {
  using PlainMallocAsync = decltype(static_cast<hipError_t (*)(void**, std::size_t, hipStream_t)>(&::hipMallocAsync));
  // NOLINTNEXTLINE(readability-identifier-naming): this hides its C++ overloads.
  std::remove_pointer_t<PlainMallocAsync> hipMallocAsync;
  ATTNJIT_HIP_CONSTANTS(CHECK_CONSTANT)
  ATTNJIT_HIP_FUNCTIONS(CHECK_FUNCTION)
  const PropertiesLayout layout = HIP_VERSION_MAJOR >= 6 ? properties_since_6 : properties_before_6;
  CHECK(layout.bytes == sizeof(hipDeviceProp_t));
  CHECK(layout.architecture_at == offsetof(hipDeviceProp_t, gcnArchName));
}

}  // namespace attnjit::hip
#else
TEST_CASE("The HIP table agrees with AMD's headers", "[hip-headers]") {
  attnjit::test::skip("HIP's headers are not installed");
}
#endif
