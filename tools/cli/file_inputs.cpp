#include "cli/file_inputs.hpp"

#include <algorithm>
#include <limits>

#include <fmt/core.h>

namespace attnjit::cli {
namespace {

using tools::TensorInfo;

bool is_written_by_forward(const TensorInfo& row) { return row.role_in(Job::forward).access == Access::write; }

// A function may use the name of an extra that the file lacks, and is then told that its tensor is missing.
void check_function_name(const tools::TensorFiles& file, const Config& config, const std::string& name) {
  const TensorInfo* row = tools::built_in(config, name);
  if (row == nullptr || !(row->is_in(Job::forward) || row->is_in(Job::backward))) return;
  if (row->role_in(Job::forward).presence == Presence::extra && !file.has(name)) return;
  throw UsageError(
      fmt::format("in a file, the name '{}' has a meaning of its own; give the function's tensor another", name));
}

// Returns the names of the tensors to read. A required one is listed even if it is missing, so that reading reports it.
std::vector<std::string> input_names(const tools::TensorFiles& file, const Config& config, Pass pass) {
  const bool has_dout = file.has(key_of(TensorId::dout));
  if (file.has(key_of(TensorId::dlse)) && !has_dout)
    throw UsageError("the file holds dlse but no do; add do, as zeros if need be");
  const bool reads_gradients = pass == Pass::backward && has_dout;
  // Backward takes forward's outputs from the file if it has either of these. Otherwise forward runs first.
  const bool reads_outputs = reads_gradients && (file.has(key_of(TensorId::o)) || file.has(key_of(TensorId::lse)));

  std::vector<std::string> names;
  for (const TensorInfo& row : attention::tensor_table) {
    const bool is_forward_input = row.is_in(Job::forward) && !is_written_by_forward(row);
    if (!is_forward_input && !(is_written_by_forward(row) ? reads_outputs : reads_gradients)) continue;
    const auto [presence, access] = row.role_in(is_forward_input ? Job::forward : Job::backward);
    if (presence == Presence::never || access == Access::write || tools::built_in(config, row.name) == nullptr)
      continue;
    if (presence == Presence::required || file.has(key_of(row.id))) names.push_back(key_of(row.id));
  }
  for (const std::string& name : indexed_tensors(config)) {
    check_function_name(file, config, name);
    if (file.has(name)) names.push_back(name);
  }
  return names;
}

tools::Descriptions describe_file(const tools::TensorFiles& file, const Config& config, Pass pass) {
  tools::Descriptions inputs;
  for (const std::string& name : input_names(file, config, pass)) {
    const ConstTensor stored = file.describe(name);
    if (file.is_rounded(name)) fmt::print(stderr, "attnjit: tensor '{}' is float64, and is rounded to float32\n", name);
    if (stored.shape.rank() > 4)
      throw UsageError(
          fmt::format("{} has shape {}; no tensor can have more than 4 axes", name, tools::to_string(stored.shape)));
    inputs[name] = Tensor::contiguous(nullptr, stored.dtype, stored.shape);
  }
  return inputs;
}

}  // namespace

void take_from_file(const tools::TensorFiles& file, Problem& problem) {
  tools::Descriptions& inputs = problem.inputs = describe_file(file, problem.config, problem.pass);
  const auto has = [&](TensorId id) { return inputs.contains(key_of(id)); };
  const auto last_length = [&](TensorId id) { return tools::length(inputs.at(key_of(id)), 3); };
  const auto matrix = [&](TensorId id, TensorId boundaries) {
    const Tensor& stored = inputs.at(key_of(id));
    const int rank = has(boundaries) ? 3 : 4;
    if (stored.shape.rank() == rank) return library_view(problem.config, name_of(id), stored, problem.layout);
    throw UsageError(fmt::format("{} has shape {}; {} {} it needs {} axes, in the order that --layout gives",
                                 name_of(id), tools::to_string(stored.shape), rank == 3 ? "with" : "without",
                                 name_of(boundaries), rank));
  };
  const auto columns = [](const Tensor& view) {
    return static_cast<int>(std::min<std::int64_t>(tools::length(view, 3), std::numeric_limits<int>::max()));
  };
  const Tensor q = matrix(TensorId::q, TensorId::cu_seqlens_q);
  const Tensor k = matrix(TensorId::k, TensorId::cu_seqlens_k);
  problem.config.dtype = q.dtype;
  if (is_quantised(k.dtype)) problem.config.kv_dtype = k.dtype;
  const bool in_two_parts =
      has(TensorId::q_rope) && tools::built_in(problem.config, name_of(TensorId::q_rope)) != nullptr;
  problem.config.head_dim = columns(q) + (in_two_parts ? columns(matrix(TensorId::q_rope, TensorId::cu_seqlens_q)) : 0);
  problem.config.head_dim_v = columns(matrix(TensorId::v, TensorId::cu_seqlens_k));
  problem.shape = {
      .batch = q.shape.rank() == 4 ? q.shape[0] : std::max<std::int64_t>(last_length(TensorId::cu_seqlens_q) - 1, 0),
      .heads = tools::length(q, 2),
      .kv_heads = tools::length(k, 2),
      .queries = tools::length(q, 1),
      .keys = tools::length(k, 1)};
  if (has(TensorId::page_table)) problem.shape.keys *= last_length(TensorId::page_table);
  if (problem.pass == Pass::backward && !has(TensorId::dout))
    inputs[key_of(TensorId::dout)] = describe_outputs(problem.config, inputs, problem.layout).at(key_of(TensorId::o));
}

}  // namespace attnjit::cli
