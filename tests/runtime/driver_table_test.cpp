// Holds our declarations of the CUDA driver to NVIDIA's headers.
#include "harness/catch.hpp"

#if __has_include(<cuda.h>)
#if __has_include(<nvPTXCompiler.h>)
#include <nvPTXCompiler.h>
#endif

#include <cuda.h>

#include "emitters/ptx/emit.hpp"
#include "harness/signature.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::cuda {
TEST_CASE("The driver table agrees with NVIDIA's headers", "[cuda-headers]") {
  ATTNJIT_CUDA_CONSTANTS(CHECK_CONSTANT)
  ATTNJIT_CUDA_FUNCTIONS(CHECK_FUNCTION)
  CHECK(sizeof(CUtensorMap) == ptx::tensor_map_bytes);
  CHECK(sizeof(CUlaunchAttribute) == sizeof(LaunchAttribute));
  CHECK(offsetof(CUlaunchAttribute, value) == offsetof(LaunchAttribute, value));
  CHECK(sizeof(CUlaunchConfig) == sizeof(LaunchConfig));
  CHECK(offsetof(CUlaunchConfig, hStream) == offsetof(LaunchConfig, stream));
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
