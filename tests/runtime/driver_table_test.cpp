// Holds our declarations of the CUDA driver to NVIDIA's headers.
#include "harness/catch.hpp"

#if __has_include(<cuda.h>)
#if __has_include(<nvPTXCompiler.h>)
#include <nvPTXCompiler.h>
#endif

#include <array>
#include <type_traits>

#include <cuda.h>

#include "emitters/ptx/emit.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::cuda {
namespace {

// What a caller must agree on: the size, and whether it is a pointer; and the same of what a pointer points to.
template <class T>
std::string kind() {
  if constexpr (std::is_pointer_v<T>) {
    return "*" + kind<std::remove_pointer_t<T>>();
  } else if constexpr (std::is_scalar_v<T>) {
    return (std::is_floating_point_v<T> ? "f" : "i") + std::to_string(sizeof(T));
  } else {
    return "opaque";
  }
}

template <class Result, class... Parameters>
std::string signature(Result (* /*function*/)(Parameters...)) {
  return (kind<Result>() + ... + (" " + kind<Parameters>()));
}

}  // namespace

TEST_CASE("The driver table agrees with NVIDIA's headers", "[cuda-headers]") {
#define CHECK_CONSTANT(name, vendor_name, value) CHECK((name) == static_cast<int>(vendor_name));
  ATTNJIT_CUDA_CONSTANTS(CHECK_CONSTANT)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECK_FUNCTION(name, vendor_name, parameters) \
  CHECK(#name + signature(static_cast<Status(*) parameters>(nullptr)) == #name + signature(decltype(&vendor_name){}));
  // NOLINTEND(bugprone-macro-parentheses)
  ATTNJIT_CUDA_FUNCTIONS(CHECK_FUNCTION)
  CHECK(sizeof(CUtensorMap) == ptx::tensor_map_bytes);
}

TEST_CASE("The compiler table agrees with NVIDIA's header", "[compiler-header]") {
#if __has_include(<nvPTXCompiler.h>)
  ATTNJIT_PTX_COMPILER_FUNCTIONS(CHECK_FUNCTION)
#else
  test::skip("nvPTXCompiler.h is not installed");
#endif
}

}  // namespace attnjit::cuda
#else
TEST_CASE("The driver table agrees with NVIDIA's headers", "[cuda-headers][compiler-header]") {
  attnjit::test::skip("the CUDA toolkit's headers are not installed");
}
#endif
