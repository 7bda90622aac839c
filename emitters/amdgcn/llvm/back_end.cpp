// This file runs LLVM and lld, behind the one symbol that the library exports.
//
// LLVM ends the process on an intrinsic that the target lacks, and on too much LDS. The IR's verifier has ruled out
// both before a program gets here, and a handler collects every other complaint.
#include <mutex>

#include <lld/Common/Driver.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/DiagnosticHandler.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include "emitters/amdgcn/emit.hpp"
#include "emitters/amdgcn/llvm/lower.hpp"
#include "emitters/amdgcn/llvm/steering.hpp"
#include "support/error.hpp"
#include "support/system.hpp"

LLD_HAS_DRIVER(elf)

namespace attnjit::amdgcn {
namespace {

constexpr int code_object_version = 500;

struct ErrorCollector : llvm::DiagnosticHandler {
  explicit ErrorCollector(std::string& errors) : stream(errors) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo& diagnostic) override {
    llvm::DiagnosticPrinterRawOStream printer(stream);
    if (diagnostic.getSeverity() == llvm::DS_Error) diagnostic.print(printer);
    return true;
  }

  llvm::raw_string_ostream stream;
};

std::unique_ptr<llvm::TargetMachine> machine_for(const ir::TargetInfo& target) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
    LLVMInitializeAMDGPUAsmParser();
  });
  const llvm::Triple triple("amdgcn-amd-amdhsa");
  std::string error;
  const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple, error);
  if (found == nullptr) device_error("{}", error);
  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = true;
  return std::unique_ptr<llvm::TargetMachine>(found->createTargetMachine(
      triple, target.name, "", options, llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

void optimise(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder passes(&machine);
  passes.registerModuleAnalyses(modules);
  passes.registerCGSCCAnalyses(calls);
  passes.registerFunctionAnalyses(functions);
  passes.registerLoopAnalyses(loops);
  passes.crossRegisterProxies(loops, functions, calls, modules);
  passes.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O3).run(module, modules);
  for (llvm::Function& function : module) {
    if (!function.isDeclaration())
      keep_quotients_scalar(function, functions.getResult<llvm::UniformityInfoAnalysis>(function));
  }
  pin_products(module);
}

std::string generate_code(llvm::Module& module, llvm::TargetMachine& machine, llvm::CodeGenFileType type) {
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type)) device_error("it can't write this kind of file");
  passes.run(module);
  return std::string(code);
}

// lld keeps global state, and only takes real files.
std::string link(const std::string& object) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const TemporaryFolder folder;
  const std::string input = folder.path() / "kernels.o";
  const std::string output = folder.path() / "kernels.hsaco";
  replace_file(input, object);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const lld::Result result = lld::lldMain({"ld.lld", "-shared", "--threads=1", input.c_str(), "-o", output.c_str()},
                                          stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0) device_error("lld: {}", messages);
  return read_file(output).value_or("");
}

std::string translate(const ir::Program& program, Form form) {
  std::string errors;
  llvm::LLVMContext context;
  context.setDiagnosticHandler(std::make_unique<ErrorCollector>(errors));
  const std::unique_ptr<llvm::TargetMachine> machine = machine_for(*program.target);
  llvm::Module module(fmt::format("attnjit {}: {}", ATTNJIT_VERSION, program.description), context);
  module.setSourceFileName("attnjit");
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  module.addModuleFlag(llvm::Module::Error, "amdhsa_code_object_version", code_object_version);
  lower(program, module);
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) function.addFnAttr("target-cpu", program.target->name);
  }

  std::string output;
  llvm::raw_string_ostream stream(output);
  if (llvm::verifyModule(module, &stream)) internal_error("{}", output);
  if (form == Form::llvm) {
    module.print(stream, nullptr);
    return output;
  }
  optimise(module, *machine);
  output = generate_code(module, *machine,
                         form == Form::isa ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile);
  if (!errors.empty()) device_error("{}", errors);
  return form == Form::isa ? fmt::format("; {}\n{}", module.getModuleIdentifier(), output) : link(output);
}

bool try_to_translate(const ir::Program& program, Form form, std::string& output) {
  try {
    output = translate(program, form);
    return true;
  } catch (const std::exception& error) {
    output = error.what();
    return false;
  }
}

}  // namespace
}  // namespace attnjit::amdgcn

extern "C" const attnjit::amdgcn::BackEnd attnjit_amdgcn_back_end{ATTNJIT_VERSION, LLVM_VERSION_STRING,
                                                                  attnjit::amdgcn::try_to_translate};
