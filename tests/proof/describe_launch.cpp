// Prints as JSON the PTX of a pass for sm_100a, and what each of its kernels is launched with.
//
// describe_launch PASS HEAD_DIM CAUSAL SCHEDULE NAME=NUMBER... The names are those of the recipe's inputs, and any that
// is left out is 0.
#include <iostream>
#include <map>

#include <nlohmann/json.hpp>

#include "emitters/ptx/emit.hpp"
#include "ir/evaluate.hpp"
#include "schedule/generated.hpp"

namespace {

using namespace attnjit;
using Json = nlohmann::json;

Json describe(const ir::Kernel& kernel, const ir::RecipeValues& values) {
  Json parameters = Json::array();
  for (const ir::Parameter& each : kernel.parameters) {
    Json& entry = parameters.emplace_back(Json{{"name", each.name}});
    if (each.map) {
      const auto map = each.map->transform(values);
      entry["map"] = {{"sizes", map.sizes}, {"strides", map.strides}, {"box", map.box}};
    }
    entry["type"] = std::array{"pred", "u32", "u64", "f32"}.at(static_cast<int>(each.source.type));
    entry["value"] = values(each.map ? each.map->address : each.source);
  }
  return {{"blocks", values(kernel.blocks)},
          {"threads", kernel.threads},
          {"cluster", kernel.cluster},
          {"shared_bytes", kernel.shared_bytes()},
          {"parameters", parameters}};
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const Pass pass = parse_pass(arguments.at(0));
  Config config{.head_dim = std::stoi(arguments.at(1)), .schedule = parse_schedule(arguments.at(3))};
  config.mask.causal = arguments.at(2) == "1";
  // A polynomial is not equal to the exponential, even in real arithmetic.
  if (pass == Pass::forward) config.schedule.switches["polynomial-exp"] = false;
  if (pass == Pass::forward) config.out_dtype = DType::f32;
  const ir::Program program = detail::Generated({config, pass, {}}, Target::parse("sm_100a")).program;

  std::map<std::string, ir::Word> given;
  for (const std::string& each : std::span(arguments).subspan(4))
    given[each.substr(0, each.find('='))] = std::stoll(each.substr(each.find('=') + 1));
  std::vector<ir::Word> inputs;
  const ir::Recipe recipe(program.recipe, [&](const std::string& name) {
    inputs.push_back(given[name]);
    return static_cast<int>(inputs.size()) - 1;
  });
  const ir::RecipeValues values(recipe, inputs);
  Json result{{"ptx", ptx::emit(program)}};
  for (const ir::Kernel& kernel : program.kernels) result["kernels"][kernel.name] = describe(kernel, values);
  std::cout << result << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
