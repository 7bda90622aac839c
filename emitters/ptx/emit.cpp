#include "emitters/ptx/emit.hpp"

#include <algorithm>
#include <span>

#include "attnjit/version.hpp"
#include "emitters/ptx/instructions.hpp"
#include "emitters/ptx/pairs.hpp"
#include "ir/fragments.hpp"
#include "support/text.hpp"

namespace attnjit::ptx {
namespace {

using ir::Instruction;
using ir::Op;
using Body = std::vector<Instruction>;

constexpr int watchdog_tries = 1 << 22;

std::string declaration(const ir::Parameter& parameter) {
  if (parameter.map) {
    return fmt::format("  .param .align {} .b8 {}[{}]", tensor_map_alignment, parameter.name, tensor_map_bytes);
  }
  return fmt::format("  .param .{} {}", storage_type(parameter.source.type), parameter.name);
}

// These instructions need a newer version of PTX than the oldest target that has them does.
constexpr Version version_of_fp8{81, 121};
constexpr Version version_of_vector_atomics{81, 121};
constexpr Version version_of_peer_stores{81, 121};
constexpr Version version_of_warp_fp8{84, 124};

Version version_for(const Instruction& instruction) {
  if (is_fp8(instruction.attributes.dtype)) return instruction.op == Op::mma ? version_of_warp_fp8 : version_of_fp8;
  if (instruction.op == Op::atomic_add && instruction.operands.size() > 2) return version_of_vector_atomics;
  if (instruction.op == Op::peer_store) return version_of_peer_stores;
  if (instruction.attributes.evict_first) return {74, 114};
  return {};
}

// Turns a kernel's regions into labels and branches.
class KernelWriter {
 public:
  KernelWriter(const ir::Kernel& kernel, const ir::TargetInfo& target, const EmitOptions& options)
      : kernel_(kernel), target_(target), options_(options) {}

  std::string write() && {
    write_header();
    const Body paired = kernel_.pairs_floats ? with_pairs_together(kernel_.body) : Body();
    for (std::span<const Instruction> rest = kernel_.pairs_floats ? paired : kernel_.body; !rest.empty();)
      rest = rest.subspan(write_next(rest));
    return std::move(text_) + "  ret;\n}\n";
  }

 private:
  void write_header() {
    text_ += '\n';
    for (const ir::SharedBuffer& buffer : kernel_.buffers) {
      text_ += fmt::format("// {}+{}: {}, {} bytes\n", shared_array, buffer.offset, buffer.name, buffer.bytes);
    }
    // ptxas only honours setmaxnreg in a kernel that declares both .maxntid and .minnctapersm.
    text_ += fmt::format(".visible .entry {}(\n{})\n.maxntid {}, 1, 1\n.minnctapersm {}\n", kernel_.name,
                         join(kernel_.parameters, ",\n", declaration), kernel_.threads, kernel_.resident_blocks);
    if (kernel_.cluster > 1) text_ += fmt::format(".explicitcluster\n.reqnctapercluster {}, 1, 1\n", kernel_.cluster);
    text_ += "{\n";
    if (kernel_.pairs_floats) lines(pair_registers);
    if (kernel_.cluster > 1) lines(".reg .b32 %peer<2>;");
    lines(
        fmt::format(".reg .pred %p<{0}>, %ready;\n.reg .b32 %r<{0}>, %tries, %pair;\n.reg .b64 %d<{0}>;\n.reg .f32 "
                    "%f<{0}>;\n.reg .b16 %half<2>;",
                    kernel_.registers.size() + 1));
    if (std::ranges::any_of(kernel_.body, [](const Instruction& each) { return each.attributes.evict_first; }))
      lines(eviction_setup());
  }

  void lines(std::string_view text) {
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text_.append(2 * (regions_.size() + 1), ' ').append(line) += '\n';
      text.remove_prefix(std::min(line.size() + 1, text.size()));
    }
  }

  // Writes the first instruction of `rest`, or several that make one line of PTX, and returns how many it consumed.
  std::size_t write_next(std::span<const Instruction> rest) {
    const Instruction& instruction = rest[0];
    if (instruction.op == Op::begin_if && rest[1].op == Op::mbarrier_arrive && rest[2].op == Op::end_if) {
      lines(fmt::format("@{} {}", operand_text(instruction.operands[0]), instruction_text(rest[1], kernel_, target_)));
      return 3;
    }
    if (kernel_.pairs_floats && rest.size() > 1 && are_pair(instruction, rest[1])) {
      lines(pair_text(instruction, rest[1]));
      return 2;
    }
    switch (instruction.op) {
      case Op::begin_if: begin_if(instruction); break;
      case Op::begin_else: begin_else(); break;
      case Op::end_if: lines(fmt::format("skip{}:", close())); break;
      case Op::begin_loop: begin_loop(); break;
      case Op::break_if: break_if(instruction.operands[0]); break;
      case Op::end_loop: end_loop(); break;
      case Op::mbarrier_wait: spin("mbarrier.try_wait.parity.shared::cta.b64 %ready, {}, {};", instruction); break;
      case Op::await_signals:
        spin("ld.acquire.gpu.global.u32 %pair, {};\nsetp.ge.u32 %ready, %pair, {};", instruction);
        break;
      case Op::comment:
        text_ += '\n';
        lines("// " + instruction.comment);
        break;
      default: lines(instruction_text(instruction, kernel_, target_));
    }
    return 1;
  }

  int close() {
    const int label = regions_.back();
    regions_.pop_back();
    return label;
  }

  void begin_if(const Instruction& instruction) {
    lines(fmt::format("@!{} bra{} skip{};", operand_text(instruction.operands[0]),
                      instruction.attributes.uniform ? ".uni" : "", ++labels_));
    regions_.push_back(labels_);
  }

  void begin_else() {
    lines(fmt::format("bra.uni skip{};", ++labels_));
    lines(fmt::format("skip{}:", close()));
    regions_.push_back(labels_);
  }

  // The builder has already unrolled every loop that should be, so ptxas is told to leave this one rolled.
  void begin_loop() {
    lines(fmt::format("loop{}:\n.pragma \"nounroll\";", ++labels_));
    regions_.push_back(labels_);
    loops_.push_back(labels_);
  }

  void break_if(const ir::Operand& condition) {
    if (!condition.is_constant()) lines(fmt::format("@{} bra.uni done{};", operand_text(condition), loops_.back()));
    if (condition.is_constant() && condition.bits != 0) lines(fmt::format("bra.uni done{};", loops_.back()));
  }

  void end_loop() {
    lines(fmt::format("bra.uni loop{};", loops_.back()));
    lines(fmt::format("done{}:", close()));
    loops_.pop_back();
  }

  // Repeats `test`, which takes the instruction's address and second operand, until it sets %ready.
  void spin(fmt::format_string<std::string, std::string> test, const Instruction& instruction) {
    if (options_.watchdog) lines("mov.u32 %tries, 0;");
    lines(fmt::format("wait{}:", ++labels_));
    if (options_.watchdog) {
      lines(fmt::format("add.u32 %tries, %tries, 1;\nsetp.gt.u32 %ready, %tries, {};\n@%ready trap;", watchdog_tries));
    }
    lines(fmt::format(test, address_text(instruction), operand_text(instruction.operands[1])));
    lines(fmt::format("@!%ready bra wait{};", labels_));
  }

  const ir::Kernel& kernel_;
  const ir::TargetInfo& target_;
  const EmitOptions& options_;
  std::string text_;
  int labels_ = 0;
  std::vector<int> regions_;
  std::vector<int> loops_;
};

}  // namespace

Version version_for(const ir::Program& program) {
  Version version{program.target->ptx_version, program.target->cuda_version};
  for (const ir::Kernel& kernel : program.kernels) {
    for (const Instruction& instruction : kernel.body)
      version = std::max(version, version_for(instruction), [](Version a, Version b) { return a.ptx < b.ptx; });
  }
  return version;
}

void forgo_after(int cuda, ir::TargetInfo& target) {
  if (cuda < version_of_fp8.cuda) target.forgo(ir::Feature::fp8);
  if (cuda < version_of_vector_atomics.cuda) target.forgo(ir::Feature::vector_atomics);
  if (cuda < version_of_peer_stores.cuda) target.forgo(ir::Feature::clusters);
  if (cuda < version_of_warp_fp8.cuda) target.forgo(ir::Feature::warp_fp8);
}

std::string emit(const ir::Program& program, const EmitOptions& options) {
  const int ptx_version = version_for(program).ptx;
  const ir::TargetInfo& target = *program.target;
  std::string text = fmt::format(
      "// Generated by attnjit {}\n// {}\n.version {}.{}\n.target {}\n.address_size 64\n\n"
      ".extern .shared .align {} .b8 {}[];\n",
      version(), program.description, ptx_version / 10, ptx_version % 10, target.name, ir::swizzle_alignment,
      shared_array);
  for (const ir::Kernel& kernel : program.kernels) text += KernelWriter(kernel, target, options).write();
  return text;
}

}  // namespace attnjit::ptx
