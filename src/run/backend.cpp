#include "run/backend.hpp"

#include <algorithm>
#include <array>

#include "emitters/amdgcn/emit.hpp"
#include "emitters/amdgcn/resources.hpp"
#include "emitters/ptx/emit.hpp"
#include "emitters/ptx/toolchain.hpp"

namespace attnjit::detail {
namespace {

auto assemble_ptx(const ir::Program& program) { return ptx::assemble(ptx::emit(program), *program.target); }

template <amdgcn::Form Form>
std::string emit_amdgcn(const ir::Program& program) {
  return amdgcn::emit(program, Form);
}

constexpr auto backends = std::to_array<Backend>({
    {.vendor = ir::Vendor::nvidia,
     .language = "ptx",
     .text = [](const ir::Program& program) { return ptx::emit(program); },
     .binary = [](const ir::Program& program) { return assemble_ptx(program).cubin; },
     .isa = [](const ir::Program& program) { return ptx::disassemble(assemble_ptx(program).cubin); },
     .resources = [](const ir::Program& program) { return assemble_ptx(program).kernels; }},
    {.vendor = ir::Vendor::amd,
     .language = "llvm",
     .text = emit_amdgcn<amdgcn::Form::llvm>,
     .binary = emit_amdgcn<amdgcn::Form::binary>,
     .isa = emit_amdgcn<amdgcn::Form::isa>,
     .resources =
         [](const ir::Program& program) { return amdgcn::parse_resources(emit_amdgcn<amdgcn::Form::isa>(program)); }},
});

}  // namespace

const Backend& backend_of(const ir::Program& program) {
  return *std::ranges::find(backends, program.target->vendor, &Backend::vendor);
}

}  // namespace attnjit::detail
