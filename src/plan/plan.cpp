// The public face of both passes.
#include <array>
#include <type_traits>

#include "attnjit/backward.hpp"
#include "attnjit/forward.hpp"
#include "plan/executable.hpp"

namespace attnjit {
namespace {

using plan::Form;
using plan::Role;

constexpr bool optional = true;

std::array<plan::NamedTensor, 5> named(const ForwardTensors& tensors) {
  return {{{"q", tensors.q, Form::queries},
           {"k", tensors.k, Form::keys},
           {"v", tensors.v, Form::keys},
           {"o", tensors.o, Form::queries, Role::output},
           {"lse", tensors.lse, Form::rows, Role::output, optional}}};
}

std::array<plan::NamedTensor, 10> named(const BackwardTensors& tensors) {
  return {{{"q", tensors.q, Form::queries},
           {"k", tensors.k, Form::keys},
           {"v", tensors.v, Form::keys},
           {"o", tensors.o, Form::queries},
           {"lse", tensors.lse, Form::rows},
           {"do", tensors.dout, Form::queries},
           {"dlse", tensors.dlse, Form::rows, Role::input, optional},
           {"dq", tensors.dq, Form::queries, Role::output},
           {"dk", tensors.dk, Form::keys, Role::output},
           {"dv", tensors.dv, Form::keys, Role::output}}};
}

template <class Tensors>
constexpr Pass pass_of = std::is_same_v<Tensors, ForwardTensors> ? Pass::forward : Pass::backward;

template <class Tensors>
void call(const Device& device, const Config& config, const Tensors& tensors, const RunOptions& options) {
  const auto all = named(tensors);
  detail::Executable::find(device, {config, pass_of<Tensors>, plan::classify(all)}, all)
      ->run_allocating(all, plan::scale_of(config), options);
}

}  // namespace

template <class Tensors>
Plan<Tensors> Plan<Tensors>::compile(const Device& device, const Config& config, const ProblemClass& problem) {
  return {detail::Executable::find(device, {config, pass_of<Tensors>, problem}, named(Tensors{})),
          plan::scale_of(config)};
}

template <class Tensors>
void Plan<Tensors>::run(const Tensors& tensors, const RunOptions& options) const {
  executable_->run(named(tensors), scale_, options);
}

template <class Tensors>
std::size_t Plan<Tensors>::workspace_size(const Tensors& tensors) const {
  return executable_->workspace_size(named(tensors));
}

template <class Tensors>
const Schedule& Plan<Tensors>::schedule() const {
  return executable_->schedule();
}

template class Plan<ForwardTensors>;
template class Plan<BackwardTensors>;

ProblemClass classify(const ForwardTensors& tensors) { return plan::classify(named(tensors)); }
ProblemClass classify(const BackwardTensors& tensors) { return plan::classify(named(tensors)); }

void forward(const Device& device, const Config& config, const ForwardTensors& tensors, const RunOptions& options) {
  call(device, config, tensors, options);
}

void backward(const Device& device, const Config& config, const BackwardTensors& tensors, const RunOptions& options) {
  call(device, config, tensors, options);
}

}  // namespace attnjit
