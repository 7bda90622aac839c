#include "ir/simplify.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace attnjit::ir {
namespace {

void keep_only(std::vector<Instruction>& body, const std::vector<bool>& kept) {
  std::vector<Instruction> result;
  result.reserve(std::ranges::count(kept, true));
  for (std::size_t at = 0; at < body.size(); ++at) {
    if (kept[at]) result.push_back(std::move(body[at]));
  }
  body = std::move(result);
}

template <class Visit>
void for_registers(std::vector<Operand>& operands, Visit visit) {
  for (Operand& operand : operands) {
    if (!operand.is_constant()) visit(operand);
  }
}

void drop_dead_code(Function& function, const std::vector<Operand*>& outputs) {
  std::vector<bool> live(function.registers.size());
  for (const Operand* output : outputs) live[output->id] = true;
  std::vector<bool> kept(function.body.size());
  // A loop can carry a variable's use back to an instruction that this sweep has passed.
  for (bool changed = true; std::exchange(changed, false);) {
    for (std::size_t at = function.body.size(); at-- > 0;) {
      Instruction& instruction = function.body[at];
      if (kept[at]) continue;
      if (describe(instruction.op).effect != Effect::acts &&
          std::ranges::none_of(instruction.results, [&](const Operand& result) { return live[result.id]; })) {
        continue;
      }
      kept[at] = changed = true;
      for_registers(instruction.operands, [&](const Operand& operand) { live[operand.id] = true; });
      if (instruction.op == Op::wgmma)
        for_registers(instruction.results, [&](const Operand& sum) { live[sum.id] = true; });
    }
  }
  keep_only(function.body, kept);
}

// Finds the last instruction that needs each register. A register that is made outside a loop and used inside it is
// needed until the loop's end.
std::vector<std::size_t> last_uses(Function& function) {
  std::vector<std::size_t> last(function.registers.size());
  std::vector<std::size_t> depth(function.registers.size());
  std::vector<std::vector<int>> used_in_loop;
  for (std::size_t at = 0; at < function.body.size(); ++at) {
    Instruction& instruction = function.body[at];
    if (instruction.op == Op::begin_loop) used_in_loop.emplace_back();
    if (instruction.op == Op::end_loop) {
      for (const int id : used_in_loop.back()) last[id] = at;
      used_in_loop.pop_back();
    }
    for_registers(instruction.operands, [&](const Operand& operand) {
      last[operand.id] = at;
      if (depth[operand.id] < used_in_loop.size()) used_in_loop[depth[operand.id]].push_back(operand.id);
    });
    for (const Operand& result : instruction.results) depth[result.id] = used_in_loop.size();
  }
  return last;
}

// Replaces a snapshot of a variable by the variable itself, if the variable isn't written while the snapshot is needed.
void forward_reads(Function& function) {
  const std::vector<std::size_t> last_use = last_uses(function);
  std::vector<std::size_t> next_write(function.registers.size(), function.body.size());
  std::vector<int> source(function.registers.size(), Operand::constant);
  for (std::size_t at = function.body.size(); at-- > 0;) {
    const Instruction& instruction = function.body[at];
    if (instruction.op == Op::copy && !function.registers[instruction.results[0].id].variable) {
      const int snapshot = instruction.results[0].id;
      const int variable = instruction.operands[0].id;
      if (next_write[variable] >= last_use[snapshot]) source[snapshot] = variable;
    }
    for (const Operand& result : instruction.results) next_write[result.id] = at;
  }
  for (Instruction& instruction : function.body) {
    for_registers(instruction.operands, [&](Operand& operand) {
      if (source[operand.id] != Operand::constant) operand.id = source[operand.id];
    });
  }
}

// Lets an instruction write a variable directly, if its result is only copied to that variable and nothing between the
// two could tell the difference.
void merge_writes(Function& function) {
  std::vector<int> uses(function.registers.size());
  for (Instruction& instruction : function.body) {
    for_registers(instruction.operands, [&](const Operand& operand) { ++uses[operand.id]; });
  }
  std::vector<std::size_t> last_touched(function.registers.size());
  std::vector<bool> kept(function.body.size(), true);
  std::size_t straight_since = 0;
  for (std::size_t at = 0; at < function.body.size(); ++at) {
    Instruction& instruction = function.body[at];
    const bool jumps = instruction.op >= Op::begin_if && instruction.op != Op::comment;
    if (jumps || instruction.op == Op::wait) straight_since = at;
    if (instruction.op == Op::copy && !instruction.operands[0].is_constant()) {
      const Operand value = instruction.operands[0];
      const Operand variable = instruction.results[0];
      const std::size_t made = last_touched[value.id];
      if (!function.registers[value.id].variable && function.registers[variable.id].variable && uses[value.id] == 1 &&
          made > straight_since && last_touched[variable.id] <= made && !is_global_load(function.body[made].op)) {
        std::ranges::replace(function.body[made].results, value, variable);
        kept[at] = false;
      }
    }
    for_registers(instruction.operands, [&](const Operand& operand) { last_touched[operand.id] = at; });
    for (const Operand& result : instruction.results) last_touched[result.id] = at;
  }
  keep_only(function.body, kept);
}

// Moves `await_earlier` down as far as is safe, so that a kernel that starts early does all that it can before it
// waits. It passes whole regions or none of them, and never leaves the one that it is in.
void delay_await(Kernel& kernel) {
  const auto await = std::ranges::find(kernel.body, Op::await_earlier, &Instruction::op);
  if (await == kernel.body.end()) return;
  const auto may_depend = [](Op op) {
    constexpr std::array local{Op::comment,       Op::prefetch,    Op::begin_if,    Op::end_if,
                               Op::mbarrier_init, Op::proxy_fence, Op::barrier_sync};
    return op == Op::load_global || (describe(op).effect == Effect::acts && std::ranges::count(local, op) == 0);
  };
  auto place = await + 1;
  int depth = 0;
  for (auto next = place; next != kernel.body.end() && !may_depend(next->op); ++next) {
    if (next->op == Op::begin_if) ++depth;
    if (next->op == Op::end_if && --depth < 0) break;
    if (depth == 0) place = next + 1;
  }
  std::rotate(await, await + 1, place);
}

// Numbers the registers and parameters that remain in the order of their first appearance.
void renumber(Function& function, const std::vector<Operand*>& outputs) {
  std::vector<int> ids(function.registers.size(), Operand::constant);
  std::vector<Register> registers;
  std::vector<Parameter> parameters;
  const auto rename = [&](Operand& operand) {
    if (ids[operand.id] == Operand::constant) {
      ids[operand.id] = static_cast<int>(registers.size());
      registers.push_back(function.registers[operand.id]);
    }
    operand.id = ids[operand.id];
  };
  for (Instruction& instruction : function.body) {
    for_registers(instruction.operands, rename);
    for_registers(instruction.results, rename);
    if (instruction.op == Op::parameter) {
      const Parameter& parameter = function.parameters[instruction.attributes.index];
      const auto index = std::ranges::find(parameters, parameter.name, &Parameter::name) - parameters.begin();
      if (index == std::ssize(parameters)) parameters.push_back(parameter);
      instruction.attributes.index = static_cast<int>(index);
    }
  }
  for (Operand* output : outputs) rename(*output);
  function.registers = std::move(registers);
  function.parameters = std::move(parameters);
}

std::vector<Operand*> recipe_outputs(Program& program) {
  std::vector<Operand*> outputs{&program.workspace_bytes};
  for (Kernel& kernel : program.kernels) {
    outputs.push_back(&kernel.blocks);
    for (Parameter& parameter : kernel.parameters) {
      outputs.push_back(&parameter.source);
      if (!parameter.map) continue;
      TensorMap<Operand>& map = *parameter.map;
      outputs.push_back(&map.address);
      for (Operand& size : map.sizes) outputs.push_back(&size);
      for (Operand& stride : map.strides) outputs.push_back(&stride);
    }
  }
  std::erase_if(outputs, [](const Operand* output) { return output->is_constant(); });
  return outputs;
}

}  // namespace

void simplify(Program& program) {
  for (Kernel& kernel : program.kernels) {
    forward_reads(kernel);
    drop_dead_code(kernel, {});
    merge_writes(kernel);
    delay_await(kernel);
    renumber(kernel, {});
  }
  const std::vector<Operand*> outputs = recipe_outputs(program);
  drop_dead_code(program.recipe, outputs);
  renumber(program.recipe, outputs);
}

}  // namespace attnjit::ir
