#include "ir/printer.hpp"

#include "support/text.hpp"

namespace attnjit::ir {
namespace {

std::string print_operand(const Operand& operand) {
  if (!operand.is_constant()) return fmt::format("%{}{}", "pilf"[static_cast<int>(operand.type)], operand.id);
  if (operand.type == Type::pred) return operand.bits != 0 ? "true" : "false";
  return operand.type == Type::f32 ? fmt::format("{}f", to_float(operand.bits)) : std::to_string(operand.bits);
}

std::string print_attributes(const Instruction& instruction) {
  constexpr std::array queues{"copies", "tensor_stores", "matmuls", "tcgen05_loads", "tcgen05_stores"};
  const Attributes& attributes = instruction.attributes;
  std::string text;
  const auto show = [&](std::string_view field, const auto& value) {
    if (is_one_of(field, describe(instruction.op).attributes)) text += fmt::format(" {}={}", field, value);
  };
  show("buffer", attributes.buffer);
  show("queue", queues.at(static_cast<int>(attributes.queue)));
  show("index", attributes.index);
  show("count", attributes.count);
  show("bytes", attributes.bytes);
  show("dtype", name(attributes.dtype));
  show("transpose_a", attributes.transpose_a);
  show("transpose", attributes.transpose);
  show("uniform", attributes.uniform);
  show("evict_first", attributes.evict_first);
  show("multicast", attributes.multicast);
  if (instruction.displacement != 0) text += fmt::format(" displacement={}", instruction.displacement);
  return text;
}

std::string print_argument(const Parameter& parameter) {
  if (!parameter.map) return print_operand(parameter.source);
  const TensorMap<Operand>& map = *parameter.map;
  return fmt::format("tensor_map {} sizes=[{}] strides=[{}] box=[{}]", print_operand(map.address),
                     join(map.sizes, ", ", print_operand), join(map.strides, ", ", print_operand), join(map.box));
}

std::string print_body(const Function& function) {
  std::string text;
  std::size_t indent = 2;
  for (const Instruction& instruction : function.body) {
    const Op op = instruction.op;
    if (op == Op::begin_else || op == Op::end_if || op == Op::end_loop) indent -= 2;
    text.append(indent, ' ').append(print(instruction));
    if (op == Op::parameter) text.append("  // ").append(function.parameters[instruction.attributes.index].name);
    text += '\n';
    if (op == Op::begin_else || op == Op::begin_if || op == Op::begin_loop) indent += 2;
  }
  return text;
}

}  // namespace

std::string print(const Instruction& instruction) {
  if (instruction.op == Op::comment) return "// " + instruction.comment;
  std::string text = join(instruction.results, ", ", print_operand);
  text.append(text.empty() ? "" : " = ").append(describe(instruction.op).name);
  text.append(instruction.operands.empty() ? "" : " ").append(join(instruction.operands, ", ", print_operand));
  return text + print_attributes(instruction);
}

std::string print(const Program& program) {
  std::string text = fmt::format("// {}\n\nrecipe workspace_bytes={}\n{}", program.description,
                                 print_operand(program.workspace_bytes), print_body(program.recipe));
  for (const Kernel& kernel : program.kernels) {
    text +=
        fmt::format("\nkernel {} threads={} blocks={}{}\n", kernel.name, kernel.threads, print_operand(kernel.blocks),
                    kernel.cluster > 1 ? fmt::format(" cluster={}", kernel.cluster) : "");
    for (const Parameter& parameter : kernel.parameters) {
      text += fmt::format("  argument {} = {}\n", parameter.name, print_argument(parameter));
    }
    for (std::size_t n = 0; n < kernel.buffers.size(); ++n) {
      const SharedBuffer& buffer = kernel.buffers[n];
      text += fmt::format("  buffer {} {} offset={} bytes={}\n", n, buffer.name, buffer.offset, buffer.bytes);
    }
    text += print_body(kernel);
  }
  return text;
}

}  // namespace attnjit::ir
