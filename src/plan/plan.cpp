// The public face of both passes.
#include <array>
#include <type_traits>

#include "attnjit/backward.hpp"
#include "attnjit/forward.hpp"
#include "plan/executable.hpp"

namespace attnjit {
namespace {

using plan::Form;
using plan::NamedTensor;
using plan::Presence;
using plan::Role;

template <std::size_t Own>
auto with_extras(const std::array<NamedTensor, Own>& own, const Extras& extras) {
  const auto extra = [](std::string_view name, const ConstTensor& view, Form form) {
    return NamedTensor{name, view, form, Role::input, Presence::extra};
  };
  return std::apply(
      [&](const auto&... each) {
        return std::array{each...,
                          extra("cu_seqlens_q", extras.cu_seqlens_q, Form::boundaries),
                          extra("cu_seqlens_k", extras.cu_seqlens_k, Form::boundaries),
                          extra("seqlens_k", extras.seqlens_k, Form::lengths),
                          extra("bias", extras.bias, Form::bias),
                          extra("mask", extras.mask, Form::mask),
                          extra("alibi_slopes", extras.alibi_slopes, Form::slopes),
                          extra("sinks", extras.sinks, Form::heads),
                          extra("scale", extras.scale, Form::number),
                          extra("seed", extras.seed, Form::counter),
                          extra("offset", extras.offset, Form::counter)};
      },
      own);
}

auto named(const ForwardTensors& tensors) {
  return with_extras<5>({{{"q", tensors.q, Form::queries},
                          {"k", tensors.k, Form::keys},
                          {"v", tensors.v, Form::values},
                          {"o", tensors.o, Form::outputs, Role::output},
                          {"lse", tensors.lse, Form::rows, Role::output, Presence::optional}}},
                        tensors.extras);
}

auto named(const BackwardTensors& tensors) {
  return with_extras<12>({{{"q", tensors.q, Form::queries},
                           {"k", tensors.k, Form::keys},
                           {"v", tensors.v, Form::values},
                           {"o", tensors.o, Form::outputs},
                           {"lse", tensors.lse, Form::rows},
                           {"do", tensors.dout, Form::outputs},
                           {"dlse", tensors.dlse, Form::rows, Role::input, Presence::optional},
                           {"dq", tensors.dq, Form::queries, Role::output},
                           {"dk", tensors.dk, Form::keys, Role::output},
                           {"dv", tensors.dv, Form::values, Role::output},
                           {"dbias", tensors.dbias, Form::bias, Role::output, Presence::extra},
                           {"dsinks", tensors.dsinks, Form::heads, Role::output, Presence::extra}}},
                         tensors.extras);
}

template <class Tensors>
constexpr Pass pass_of = std::is_same_v<Tensors, ForwardTensors> ? Pass::forward : Pass::backward;

template <class Tensors>
void call(const Device& device, const Config& config, const Tensors& tensors, const RunOptions& options) {
  const auto all = named(tensors);
  detail::Executable::find(device, {config, pass_of<Tensors>, plan::classify(all)}, all)
      ->run_allocating(all, config, options);
}

}  // namespace

template <class Tensors>
Plan<Tensors> Plan<Tensors>::compile(const Device& device, const Config& config, const ProblemClass& problem) {
  return {detail::Executable::find(device, {config, pass_of<Tensors>, problem}, named(Tensors{})), config};
}

template <class Tensors>
void Plan<Tensors>::run(const Tensors& tensors, const RunOptions& options) const {
  executable_->run(named(tensors), *config_, options);
}

template <class Tensors>
std::size_t Plan<Tensors>::workspace_size(const Tensors& tensors) const {
  return executable_->workspace_size(named(tensors), *config_);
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
