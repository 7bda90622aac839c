#include "harness/rig.hpp"

#include <random>

#include "ir/fragments.hpp"
#include "runtime/sim/device.hpp"
#include "support/number_formats.hpp"

namespace attnjit::test {
namespace {

ir::Value word_offset(ir::Builder& builder, const ir::Value& index) {
  return (index * builder.warps() * builder.target().lanes + builder.thread_index()) * 4;
}

}  // namespace

ir::Value Rig::load(int index, ir::Type type) const {
  return builder.load_global(in + word_offset(builder, index), type, 4)[0];
}

void Rig::store(int index, const ir::Value& word) const {
  builder.store_global(out + word_offset(builder, index), {word}, 4);
}

void Rig::store_all(const std::vector<ir::Value>& words, int first) const {
  for (const ir::Value& word : words) store(first++, word);
}

ir::SharedAddress Rig::stage_input(int bytes) const {
  const ir::SharedAddress buffer = builder.shared_buffer("input", bytes, ir::swizzle_alignment);
  builder.repeat(bytes / 4 / builder.warps() / builder.target().lanes, [&](const ir::Value& index) {
    const ir::Value offset = word_offset(builder, index);
    builder.store_shared(buffer + offset, builder.load_global(in + offset, ir::Type::i32, 4));
  });
  if (builder.target().has(ir::Feature::proxy_fences)) builder.proxy_fence();
  builder.sync_block();
  return buffer;
}

ir::Program TestKernel::build(std::string_view target) const {
  ir::ProgramBuilder program(ir::describe(Target::parse(target)), "a test");
  ir::Builder& builder = program.add_kernel("test", warps);
  builder.set_blocks(1);
  body({program, builder, builder.parameter("input", program.input("in")),
        builder.parameter("output", program.input("out"))});
  return std::move(program).finish();
}

Words TestKernel::run(runtime::Device& device) const {
  const ir::Program program = build(device.info().target.name());
  Words output(output_words);
  std::vector<runtime::Region> regions;
  const auto place = [&](std::string_view name, const Words& words) {
    std::shared_ptr<void> memory = device.allocate(4 * words.size() + 4);
    if (!words.empty()) device.copy(memory.get(), words.data(), 4 * words.size(), nullptr);
    const auto address = reinterpret_cast<std::uintptr_t>(memory.get());
    regions.push_back({name, address, address + 4 * words.size(), name == "out"});
    return memory;
  };
  const auto in = place("in", input);
  const auto out = place("out", output);

  const ir::Recipe recipe(program.recipe, [](const std::string& name) { return name == "in" ? 0 : 1; });
  const std::array inputs{reinterpret_cast<ir::Word>(in.get()), reinterpret_cast<ir::Word>(out.get())};
  const auto module = device.load(program, device.compile(program));
  module->launch({recipe, inputs}, regions, nullptr);
  if (!output.empty()) device.copy(output.data(), out.get(), 4 * output.size(), nullptr);
  return output;
}

Words TestKernel::simulate(std::string_view target) const { return run(*sim::open_device(Target::parse(target))); }

Words small_numbers(std::size_t words, DType dtype) {
  std::mt19937 generator(1);
  Words result(words);
  auto* bytes = reinterpret_cast<std::byte*>(result.data());
  for (std::size_t at = 0; at < 4 * words; at += size_of(dtype))
    write_element(bytes + at, dtype, static_cast<float>(generator() % 8) - 4);
  return result;
}

Words counting(std::size_t words) {
  Words result(words);
  for (std::uint32_t n = 0; n < words; ++n) result[n] = (2 * n + 1) << 16 | 2 * n;
  return result;
}

}  // namespace attnjit::test
