// Generated code, for reading. None of this needs a GPU.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "attnjit/config.hpp"
#include "attnjit/device.hpp"
#include "attnjit/target.hpp"

namespace attnjit {

namespace detail {
struct Generated;
}

/// One kernel's name, and the threads and shared memory of each of its thread blocks.
struct KernelInfo {
  std::string name;
  int threads = 0;
  int shared_bytes = 0;
};

/// Counts one warp's instructions in one step of a loop, along the path on which nothing has to be masked or rescaled.
struct InstructionMix {
  int matmuls = 0;
  /// The multiply-adds that all those matrix instructions do together.
  int multiply_adds = 0;
  /// How many of the matmuls start while a load from global to shared memory is in flight.
  int matmuls_under_prefetch = 0;
  /// These count the other instructions, by the unit that executes them.
  int vector = 0;
  int scalar = 0;
  int shared = 0;
  int global = 0;
};

/// What the vendor's assembler made of one kernel.
struct KernelResources {
  std::string name;
  /// The registers that each thread has at launch.
  int registers = 0;
  /// The bytes of registers that are spilled to memory. On AMD this is the scratch memory of one lane.
  int spilled_bytes = 0;
  /// The assembler's warnings about speed, such as serialised wgmmas.
  std::vector<std::string> warnings{};
  // The fields below are known for AMD targets only.
  std::optional<int> shared_bytes{};
  /// The number of warps that fit on each SIMD.
  std::optional<int> occupancy{};
  /// The instructions of the loop that has the most matmuls, if there is such a loop.
  std::optional<InstructionMix> main_loop{};
};

/// The generated code for all kernels of one pass, which form one module.
class Code {
 public:
  /// Returns the language of `text`: "ptx" for NVIDIA, and "llvm" for AMD.
  std::string_view language() const;
  /// Returns the module as the vendor's compiler reads it.
  std::string text() const;
  /// Returns the kernels in attnjit's own IR, with the recipe that launches them.
  std::string ir() const;

  /// `schedule` has every field set, and `reasons` explains in words why it was chosen.
  const Schedule& schedule() const;
  const std::vector<std::string>& reasons() const;
  /// Lists the kernels in the order in which they are launched.
  std::vector<KernelInfo> kernels() const;

  // These three compile the module. For NVIDIA they run ptxas, and `isa` also runs nvdisasm. For AMD they need
  // attnjit's LLVM back end, as `text` does. They throw DeviceError if a tool is missing.
  std::string binary() const;
  std::string isa() const;
  std::vector<KernelResources> resources() const;

 private:
  friend Code generate(const Config&, Pass, Target, const ProblemClass&);
  friend Code generate(const Config&, Pass, const Device&, const ProblemClass&);
  explicit Code(std::shared_ptr<const detail::Generated> generated) : generated_(std::move(generated)) {}

  std::shared_ptr<const detail::Generated> generated_;
};

/// Chooses a schedule and generates a pass's code for a target, assuming a recent driver. Throws UsageError if the
/// configuration can't be built.
Code generate(const Config& config, Pass pass, Target target, const ProblemClass& problem = {});
/// Generates a pass's code for a device, leaving out any features of its target that its driver lacks.
Code generate(const Config& config, Pass pass, const Device& device, const ProblemClass& problem = {});

}  // namespace attnjit
