#include "cli/options.hpp"

#include <fmt/ranges.h>

#include "attention/problem/switch_table.hpp"

namespace attnjit::cli {
namespace {

constexpr std::array all_kinds{ScheduleKind::cooperative, ScheduleKind::specialised, ScheduleKind::latent,
                               ScheduleKind::tensor_memory};

// Names the passes and the schedules that have a switch, as in "specialised forward; specialised backward".
std::string families_of(const attention::SwitchInfo& row) {
  std::string text;
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    std::vector<std::string_view> kinds;
    for (const ScheduleKind kind : all_kinds) {
      if (row.belongs_to(pass, kind)) kinds.push_back(name(kind));
    }
    if (kinds.empty()) continue;
    if (!text.empty()) text += "; ";
    if (kinds.size() < all_kinds.size()) text += fmt::format("{} ", fmt::join(kinds, ", "));
    text += name(pass);
  }
  return row.feature == ir::Feature::core && row.suits == nullptr ? text : text + "; only on some targets";
}

std::string list_switches() {
  std::string text = "Switches, with the passes and schedules that have each, and what it does when it is on:";
  for (const attention::SwitchInfo& row : attention::switch_table)
    text += fmt::format("\n  {} ({})\n      {}", row.name, families_of(row), row.help);
  return text;
}

}  // namespace

void add_place(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Where");
  app.add_option("--device", flags.device,
                 "The device to use: cuda:N or hip:N for a GPU, or sim:TARGET for the simulator. Default: the first "
                 "GPU, or else the simulator");
  app.add_option("--target", flags.target,
                 "The architecture to generate code for, such as sm_80, sm_90a or gfx942. The devices command lists "
                 "them all. Default: the device's own");
}

void add_configuration(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Attention");
  app.add_flag("--causal", flags.causal, "Hide the keys after each query's position");
  app.add_option("--align", flags.align,
                 "How queries are positioned among the keys: bottom-right lines up the last query with the last key, "
                 "and top-left the first with the first")
      ->capture_default_str();
  app.add_option("--window", flags.window,
                 "A sliding window, as LEFT,RIGHT: a query sees this many keys before and after its own position. -1 "
                 "means no bound");
  app.add_option("--chunk", flags.chunk,
                 "Cut the positions into chunks of this size, and let a query see only the keys of its own chunk");
  app.add_option("--mask", flags.mask,
                 "A condition that a key must meet to be visible, such as 'kv <= q || kv < 40'. It may use the batch "
                 "b, the head h, the positions q and kv, and tensors from the input files");
  app.add_option(
      "--block-size", flags.block_size,
      "How many queries, and how many keys, each element of the input file's block_mask covers. Default: 128");
  app.add_option("--index-block", flags.index_block,
                 "How many consecutive keys each entry of the input file's key_indices names. Default: 1");
  app.add_option("--score", flags.score,
                 "An expression that replaces each score before the softmax, such as 'score - 0.1 * abs(q - kv)'. It "
                 "may use score and all that --mask may");
  app.add_option("--gradient", flags.gradients,
                 "Make backward also compute the gradient of this tensor, which --score indexes. May be repeated")
      ->allow_extra_args(false);
  app.add_option("--scale", flags.scale,
                 "The factor by which each dot product of a query and a key is multiplied. Default: 1/sqrt(head_dim)");
  app.add_option("--softcap", flags.softcap,
                 "Bound the scaled scores: each becomes softcap * tanh(score / softcap). Default: no bound");
  app.add_option("--dropout", flags.dropout,
                 "The probability that dropout zeroes an attention weight, from 0 up to but not including 1");
  app.add_option("--out-dtype", flags.out_dtype,
                 "The type of forward's output o; f32 keeps it from being rounded. Default: the type of q, or bf16 if "
                 "that is fp8");
  app.add_flag(
      "--values-in-keys", flags.values_in_keys,
      "Make v a view of the first columns of k, as in latent attention. A file's v then gives only its head dim. "
      "In backward, dk then holds both gradients");
  app.add_flag("--deterministic", flags.deterministic,
               "Make backward give the same bits on every run, as forward does");
  app.add_flag("--batch-invariant", flags.batch_invariant,
               "Make forward give a sequence the same bits, whatever else is in its batch and however it is divided "
               "among calls");
  app.add_option("--layout", flags.layout,
                 "How the axes of q, k, v, o, their gradients and the descales of tokens are stored: bshd is batch, "
                 "sequence, head, head dim, and bhsd puts the head before the sequence")
      ->capture_default_str();

  app.option_defaults()->group("Schedule (chosen for you if not given)");
  app.add_option("--schedule", flags.schedule,
                 "The kind of kernel: in cooperative, all warps both load and compute; in specialised, which needs "
                 "sm_90a, some warps load while the others compute; latent is sm_90a's kernel for --values-in-keys; in "
                 "tensor-memory, for sm_100a and sm_103a, one warp starts all the matmuls");
  app.add_option("--block-m", flags.block_m,
                 "The number of rows in a tile of scores, which is its queries times --block-h");
  app.add_option("--block-n", flags.block_n, "The number of keys in a tile of scores");
  app.add_option("--block-d", flags.block_d,
                 "How many columns of an output one thread block computes. Scores are computed again for each such "
                 "slice of the head dim");
  app.add_option(
      "--block-h", flags.block_h,
      "How many query heads of one KV head share a tile, in forward. It is a power of two, or 0 for all of them");
  app.add_option("--splits", flags.splits,
                 "How many thread blocks share the keys of each tile of queries, in forward. With 0, each call takes "
                 "as many as fill the device");
  app.add_option("--warps", flags.warps,
                 "The number of warps in a thread block that compute. The specialised schedule adds four that load");
  app.add_option("--stages", flags.stages,
                 "The number of buffers in shared memory for each tensor that streams through it");
  app.add_option("--switch", flags.switches,
                 "Set one of the switches listed below, as NAME=on or NAME=off. May be repeated. The explain command "
                 "shows those that a configuration has")
      ->allow_extra_args(false);
  app.footer(list_switches);
}

void add_problem(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Problem");
  app.add_option("--pass", flags.pass,
                 "The pass: forward or backward. Default: backward if the file of --like holds a tensor named do, and "
                 "otherwise forward");
  CLI::Option* like = app.add_option("--like", flags.files,
                                     "Take the types, the shapes and the optional tensors from these files, which hold "
                                     "tensors as the run command's input does");
  for (CLI::Option* option : {
           app.add_option("--dtype", flags.dtype,
                          "The type of q, k and v: f16, bf16 or f32, or in forward e4m3 or e4m3fnuz")
               ->capture_default_str(),
           app.add_option("--kv-dtype", flags.kv_dtype,
                          "A separate type for k and v, in forward with a 16-bit q: e4m3, e4m3fnuz, e5m2 or i8. "
                          "Default: the same as --dtype"),
           app.add_option("--head-dim", flags.head_dim,
                          "The head dim of q and k: 1 to 512, or up to 576 in forward with --head-dim-v")
               ->capture_default_str(),
           app.add_option("--head-dim-v", flags.head_dim_v,
                          "The head dim of v and o: 1 to 512. Default: the same as --head-dim"),
           app.add_flag("--q-rope", flags.q_rope,
                        "Give q in two parts: its first --head-dim-v columns, and the rest as the tensor q_rope"),
           app.add_option("--batch", flags.batch, "The number of sequences")->capture_default_str(),
           app.add_option("--heads", flags.heads, "The number of query heads")->capture_default_str(),
           app.add_option("--kv-heads", flags.kv_heads,
                          "The number of heads of k and v, which must divide --heads. Default: the same as --heads"),
           app.add_option("--queries", flags.queries,
                          "The number of queries in each sequence. Default: the same as --keys, or else 1024"),
           app.add_option("--keys", flags.keys,
                          "The number of keys in each sequence. Default: the same as --queries, or else 1024"),
       }) {
    like->excludes(option);
  }
}

void add_launch(CLI::App& app, Flags& flags) {
  app.add_option("--seed", flags.seed, "The seed of the random numbers that choose dropout's mask. Default: 0")
      ->group("Attention")
      ->type_name("UINT");
  app.add_option("--offset", flags.offset,
                 "A counter that is mixed with --seed, so that one seed can give many dropout masks. Default: 0")
      ->group("Attention")
      ->type_name("UINT");
  app.add_option("--multiprocessors", flags.multiprocessors,
                 "The number of multiprocessors that the simulator has. Default: 4")
      ->group("Where");
  app.add_option("--multiprocessor-margin", flags.multiprocessor_margin,
                 "How many multiprocessors to leave free for other work, such as communication. Default: "
                 "$ATTNJIT_MULTIPROCESSOR_MARGIN on a GPU, or 0")
      ->group("Where");
}

void add_code(CLI::App& app, Flags& flags) {
  add_problem(app, flags);
  app.add_option("--strides", flags.strides,
                 "The tensors to generate code for: aligned needs contiguous rows on 16-byte boundaries, and any takes "
                 "all strides but is slower")
      ->capture_default_str();
  add_configuration(app, flags);
}

}  // namespace attnjit::cli
