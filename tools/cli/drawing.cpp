#include "cli/drawing.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace attnjit::cli {
namespace {

using tools::Interval;

// Drawing evaluates the mask at every score, so the picture is limited to this many rows and columns of tiles.
constexpr std::int64_t most_tiles = 16;
constexpr std::int64_t most_blocks = 32;

char symbol(const tools::Definition& definition, const tools::Sequence& sequence, const Interval& rows,
            const Interval& keys) {
  bool shown = false;
  bool hidden = false;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const Interval seen = definition.keys_seen(sequence, row);
    for (std::int64_t key = keys.begin; key < keys.end; ++key) {
      (seen.contains(key) && definition.is_visible(sequence, 0, row, key) ? shown : hidden) = true;
      if (shown && hidden) return '+';
    }
  }
  return shown ? '#' : '.';
}

}  // namespace

void draw_mask(const Problem& problem, const Schedule& schedule) {
  const Mask& mask = problem.config.mask;
  if (mask == Mask{.align = mask.align} && problem.config.mask_function.empty() &&
      !problem.inputs.contains(key_of(TensorId::mask)) && !problem.inputs.contains(key_of(TensorId::block_mask)))
    return;
  tools::HostTensors extras;
  const auto call = tools::tensors_named<tools::HostCall>(problem.config, [&](std::string_view wanted) {
    const std::string name(wanted);
    if (!problem.inputs.contains(name)) return Tensor{};
    // The matrices and the bias are large and don't decide what is visible, so only their shapes are taken.
    const tools::TensorInfo* row = tools::built_in(problem.config, name);
    if (!problem.file || (row != nullptr && (row->is_matrix() || row->id == TensorId::bias)))
      return library_view(problem.config, name, problem.inputs.at(name), problem.layout);
    return extras.try_emplace(name, problem.file->read(name)).first->second.view();
  });
  const tools::Definition definition(problem.config, call, {});
  const std::vector<tools::Sequence> sequences = definition.sequences();
  const auto sequence =
      std::ranges::find_if(sequences, [](const auto& each) { return each.length > 0 && each.queries.size() > 0; });
  if (sequence == sequences.end()) return;

  const std::int64_t group = problem.shape.heads / std::max<std::int64_t>(problem.shape.kv_heads, 1);
  const std::int64_t together = schedule.block_h == 0 ? std::max<std::int64_t>(group, 1) : schedule.block_h.value_or(1);
  const std::int64_t height = std::max<std::int64_t>(schedule.block_m.value_or(1) / together, 1);
  const std::int64_t width = schedule.block_n.value_or(1);
  const std::int64_t rows = std::min(sequence->queries.size(), most_tiles * height);
  const std::int64_t keys = std::min(sequence->length, most_blocks * width);
  fmt::print("\nblocks of the first {} queries and {} keys of sequence {}, head 0 (# visible, + partly, . hidden)\n",
             rows, keys, sequence->batch);
  for (std::int64_t row = 0; row < rows; row += height) {
    std::string line = " ";
    for (std::int64_t key = 0; key < keys; key += width) {
      line +=
          {' ', symbol(definition, *sequence, {row, std::min(row + height, rows)}, {key, std::min(key + width, keys)})};
    }
    fmt::print("{}\n", line);
  }
}

}  // namespace attnjit::cli
