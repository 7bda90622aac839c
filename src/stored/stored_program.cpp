#include "stored/stored_program.hpp"

#include <charconv>
#include <set>

#include "ir/verifier.hpp"
#include "runtime/parameters.hpp"

namespace attnjit::detail {
namespace {

using ir::Operand;

constexpr std::string_view type_letters = "pilf";

bool can_be_stored(ir::Op op) {
  return describe(op).effect == ir::Effect::arithmetic && describe(op).attributes.empty();
}

std::string text_of(const Operand& operand) {
  const char type = type_letters[static_cast<int>(operand.type)];
  return operand.is_constant() ? fmt::format("{}={}", type, operand.bits) : fmt::format("{}{}", type, operand.id);
}

Json store_argument(const ir::Parameter& parameter) {
  if (!parameter.map) return {{"name", parameter.name}, {"value", text_of(parameter.source)}};
  const auto map = parameter.map->transform(text_of);
  return {{"name", parameter.name},
          {"address", map.address},
          {"sizes", map.sizes},
          {"strides", map.strides},
          {"box", map.box}};
}

const Json::array_t& list(const Json& stored, std::size_t most) {
  const auto& items = stored.get_ref<const Json::array_t&>();
  if (items.size() > most) refuse("a list has {} items, where there can be {}", items.size(), most);
  return items;
}

class Reader {
 public:
  ir::Program read(const Json& stored) && {
    program_.description = stored.at("description");
    for (const Json& step : list(stored.at("recipe"), ir::RecipeValues::capacity)) add_step(step);
    if (program_.recipe.registers.size() + constants_ >= ir::RecipeValues::capacity) refuse("a recipe is too long");
    program_.workspace_bytes = operand(stored.at("workspace_bytes"));
    for (const Json& kernel : list(stored.at("kernels"), max_kernels)) add_kernel(kernel);
    return std::move(program_);
  }

 private:
  static constexpr std::size_t max_kernels = 64;

  static Operand parse(const std::string& text) {
    const std::size_t type = text.size() < 2 ? std::string_view::npos : type_letters.find(text[0]);
    if (type == std::string_view::npos) refuse("'{}' is no operand", text);
    const bool constant = text[1] == '=';
    ir::Word number = 0;
    const auto [end, error] = std::from_chars(&text[constant ? 2 : 1], text.data() + text.size(), number);
    const bool in_range = constant || (number >= 0 && std::cmp_less(number, ir::RecipeValues::capacity));
    if (error != std::errc() || end != text.data() + text.size() || !in_range) refuse("'{}' is no operand", text);
    return {static_cast<ir::Type>(type), constant ? Operand::constant : static_cast<int>(number),
            constant ? number : 0};
  }

  Operand operand(const std::string& text) const {
    const Operand result = parse(text);
    if (!result.is_constant() && !defined_.contains(result)) refuse("a recipe uses {} before it has a value", text);
    return result;
  }

  static ir::Op operation(const std::string& name) {
    for (int number = 0; number <= static_cast<int>(ir::Op::comment); ++number) {
      const auto op = static_cast<ir::Op>(number);
      if (describe(op).name == name && can_be_stored(op)) return op;
    }
    refuse("a recipe has the unknown operation '{}'", name);
  }

  void add_step(const Json& step) {
    ir::Function& recipe = program_.recipe;
    const Operand result = parse(step.at(0));
    if (result.is_constant()) refuse("a recipe assigns to a constant");
    ir::Instruction instruction{.op = ir::Op::parameter, .results = {result}};
    if (step.at(1) == "input") {
      instruction.attributes.index = static_cast<int>(recipe.parameters.size());
      recipe.parameters.push_back({step.at(2)});
    } else {
      instruction.op = operation(step.at(1));
      for (std::size_t n = 2; n < step.size(); ++n) instruction.operands.push_back(operand(step[n]));
      if (!ir::has_right_signature(instruction)) refuse("a recipe's step {} has the wrong operands", step.dump());
    }
    constants_ += std::ranges::count_if(instruction.operands, &Operand::is_constant);
    recipe.registers.resize(std::max<std::size_t>(recipe.registers.size(), result.id + 1));
    recipe.registers[result.id].type = result.type;
    recipe.body.push_back(std::move(instruction));
    defined_.insert(result);
  }

  ir::Parameter argument(const Json& stored) const {
    if (stored.contains("value")) return {stored.at("name"), operand(stored.at("value"))};
    const ir::TensorMap<std::string> map{stored.at("address"), stored.at("sizes"), stored.at("strides"),
                                         stored.at("box")};
    if (map.box[0] != 16 && map.box[0] != 32 && map.box[0] != 64) refuse("a tensor map's rows are {} long", map.box[0]);
    return {.name = stored.at("name"), .map = map.transform([&](const std::string& text) { return operand(text); })};
  }

  void add_kernel(const Json& stored) {
    ir::Kernel& kernel = program_.kernels.emplace_back();
    kernel.name = stored.at("name");
    kernel.threads = stored.at("threads");
    kernel.buffers = {{"all", 0, stored.at("shared_bytes")}};
    kernel.blocks = operand(stored.at("blocks"));
    if (stored.at("starts_early").get<bool>()) kernel.body = {{.op = ir::Op::await_earlier}};
    for (const Json& each : list(stored.at("arguments"), runtime::max_parameters))
      kernel.parameters.push_back(argument(each));
    if (runtime::parameter_bytes(kernel) > runtime::max_parameter_bytes)
      refuse("{} has too many arguments", kernel.name);
  }

  ir::Program program_;
  std::set<Operand> defined_;
  std::size_t constants_ = 0;
};

}  // namespace

Json store_program(const ir::Program& program) {
  Json recipe = Json::array();
  for (const ir::Instruction& instruction : program.recipe.body) {
    Json& step = recipe.emplace_back(Json::array({text_of(instruction.results[0])}));
    if (instruction.op == ir::Op::parameter) {
      step.push_back("input");
      step.push_back(program.recipe.parameters[instruction.attributes.index].name);
      continue;
    }
    ensure(can_be_stored(instruction.op), "a bundle can't hold {}", describe(instruction.op).name);
    step.push_back(describe(instruction.op).name);
    for (const Operand& operand : instruction.operands) step.push_back(text_of(operand));
  }
  Json kernels = Json::array();
  for (const ir::Kernel& kernel : program.kernels) {
    Json arguments = Json::array();
    for (const ir::Parameter& parameter : kernel.parameters) arguments.push_back(store_argument(parameter));
    kernels.push_back({{"name", kernel.name},
                       {"threads", kernel.threads},
                       {"shared_bytes", kernel.shared_bytes()},
                       {"blocks", text_of(kernel.blocks)},
                       {"starts_early", kernel.starts_early()},
                       {"arguments", arguments}});
  }
  return {{"description", program.description},
          {"recipe", recipe},
          {"workspace_bytes", text_of(program.workspace_bytes)},
          {"kernels", kernels}};
}

ir::Program restore_program(const Json& stored) { return Reader().read(stored); }

}  // namespace attnjit::detail
