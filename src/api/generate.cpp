// The public functions that generate code without running it.
#include "attnjit/generate.hpp"

#include "ir/printer.hpp"
#include "run/backend.hpp"
#include "run/device_state.hpp"
#include "schedule/generated.hpp"

namespace attnjit {

using detail::backend_of;

Code generate(const Config& config, Pass pass, Target target, const ProblemClass& problem) {
  return Code(std::make_shared<detail::Generated>(detail::Request(config, pass, problem), target));
}

Code generate(const Config& config, Pass pass, const Device& device, const ProblemClass& problem) {
  return Code(
      std::make_shared<detail::Generated>(detail::Request(config, pass, problem), detail::usable_target(device)));
}

std::string Code::ir() const { return ir::print(generated_->program); }
const Schedule& Code::schedule() const { return generated_->schedule; }
const std::vector<std::string>& Code::reasons() const { return generated_->reasons; }

std::vector<KernelInfo> Code::kernels() const {
  std::vector<KernelInfo> result;
  for (const ir::Kernel& kernel : generated_->program.kernels)
    result.push_back({kernel.name, kernel.threads, kernel.shared_bytes()});
  return result;
}

std::string_view Code::language() const { return backend_of(generated_->program).language; }
std::string Code::text() const { return backend_of(generated_->program).text(generated_->program); }
std::string Code::binary() const { return backend_of(generated_->program).binary(generated_->program); }
std::string Code::isa() const { return backend_of(generated_->program).isa(generated_->program); }
std::vector<KernelResources> Code::resources() const {
  return backend_of(generated_->program).resources(generated_->program);
}

}  // namespace attnjit
