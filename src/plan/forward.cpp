#include "attnjit/forward.hpp"

#include <array>

#include "plan/executable.hpp"

namespace attnjit {
namespace {

std::array<plan::NamedTensor, 5> named(const ForwardTensors& tensors) {
  using plan::Form;
  using plan::Role;
  return {{{"q", tensors.q, Form::queries},
           {"k", tensors.k, Form::keys},
           {"v", tensors.v, Form::keys},
           {"o", tensors.o, Form::queries, Role::output},
           {.name = "lse", .view = tensors.lse, .form = Form::rows, .role = Role::output, .optional = true}}};
}

}  // namespace

ProblemClass classify(const ForwardTensors& tensors) { return plan::classify(named(tensors)); }

ForwardPlan ForwardPlan::compile(const Device& device, const Config& config, const ProblemClass& problem) {
  return {detail::Executable::find(device, {config, Pass::forward, problem}, named({})), plan::scale_of(config)};
}

void ForwardPlan::run(const ForwardTensors& tensors, const RunOptions& options) const {
  executable_->run(named(tensors), scale_, options);
}

std::size_t ForwardPlan::workspace_size(const ForwardTensors& tensors) const {
  return executable_->workspace_size(named(tensors));
}

const Schedule& ForwardPlan::schedule() const { return executable_->schedule(); }

void forward(const Device& device, const Config& config, const ForwardTensors& tensors, const RunOptions& options) {
  ForwardPlan::compile(device, config, classify(tensors)).run(tensors, options);
}

}  // namespace attnjit
