// A call's tensors by the names that they have in files.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <utility>

#include "attnjit/attnjit.hpp"

namespace attnjit::tools {

inline constexpr auto extra_fields = std::to_array<std::pair<const char*, ConstTensor Extras::*>>({
    {"cu_seqlens_q", &Extras::cu_seqlens_q},
    {"cu_seqlens_k", &Extras::cu_seqlens_k},
    {"seqlens_k", &Extras::seqlens_k},
    {"bias", &Extras::bias},
    {"mask", &Extras::mask},
    {"alibi_slopes", &Extras::alibi_slopes},
    {"sinks", &Extras::sinks},
    {"scale", &Extras::scale},
    {"seed", &Extras::seed},
    {"offset", &Extras::offset},
});

/// Gives a default view for a tensor that it doesn't have.
using FindTensor = std::function<Tensor(const std::string& name)>;

inline Extras extras_named(const FindTensor& find) {
  Extras extras;
  for (const auto& [name, field] : extra_fields) extras.*field = find(name);
  return extras;
}

inline ForwardTensors forward_named(const FindTensor& find) {
  return {find("q"), find("k"), find("v"), find("o"), find("lse"), extras_named(find)};
}

inline BackwardTensors backward_named(const FindTensor& find) {
  return {find("q"),  find("k"),  find("v"),  find("o"),          find("lse"),   find("do"),    find("dlse"),
          find("dq"), find("dk"), find("dv"), extras_named(find), find("dbias"), find("dsinks")};
}

}  // namespace attnjit::tools
