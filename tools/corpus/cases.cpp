#include "cases.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "attnjit/error.hpp"
#include "attnjit/generate.hpp"
#include "changes.hpp"
#include "ir/matrix_instructions.hpp"

namespace attnjit::corpus {
namespace {

using Cases = std::vector<Case>;
using enum DType;

Case plain(Target target, Pass pass) {
  Case base{.name = fmt::format("{} {}", target.name(), name(pass)), .target = target, .pass = pass};
  if (!multiplies(ir::describe(target), bf16)) base.config.dtype = f16;
  return base;
}

// The RDNA targets of one generation differ only in name, so the first stands for the rest.
std::vector<Target> distinct_targets() {
  std::vector<Target> targets = Target::all();
  const auto repeats = std::ranges::unique(targets, [](Target first, Target second) {
    const ir::TargetInfo& info = ir::describe(first);
    return info.has(ir::Feature::wmma) && info.features == ir::describe(second).features;
  });
  targets.erase(repeats.begin(), repeats.end());
  return targets;
}

// The switches that this case's schedule has. There are none if it is refused.
std::map<std::string, bool> switches_of(const Case& each) try {
  return generate(each.config, each.pass, each.target, each.problem).schedule().switches;
} catch (const UsageError&) {
  return {};
}

// A case for each target, pass and kind of schedule, with no head dim yet.
Cases families() {
  Cases all;
  for (const Target target : distinct_targets()) {
    for (const Pass pass : {Pass::forward, Pass::backward}) {
      all.push_back(plain(target, pass));
      const Case specialised = with_schedule("kind=specialised")(plain(target, pass));
      if (!switches_of(with_head_dim(64)(specialised)).empty())
        all.push_back(with_schedule("kind=cooperative")(plain(target, pass)));
    }
  }
  return all;
}

void add_types(Cases& all, const Case& family) {
  for (const int head_dim : {8, 32, 36, 64, 96, 128, 192, 256, 384, 512}) {
    for (const Change& type : types()) all.push_back(type(with_head_dim(head_dim)(family)));
  }
  Case latent = with_head_dim(576)(family);
  all.push_back(latent);
  latent.name += " head_dim_v=512";
  latent.config.head_dim_v = 512;
  all.push_back(latent);
  all.push_back(with_tensors({"q_rope"}, {bf16, Strides::aligned})(latent));
  Case composite = with_tensors({"k_rope"}, {bf16, Strides::aligned})(latent);
  all.push_back(composite);
  composite.config.kv_dtype = e4m3;
  all.push_back(with_tensors({"kv_group_descale"}, {f32})(composite));
}

// The latent schedule is for one shape on one target, so it is not among the `families`.
void add_latent(Cases& all) {
  Case base = with_head_dim(576)(plain(Target::parse("sm_90a"), Pass::forward));
  base.name += " values-in-keys";
  base.config.head_dim_v = 512;
  base.problem.values_in_keys = true;
  for (const Case& each : {base, with_tensors({"cu_seqlens_q", "seqlens_k"}, {i32})(base)}) {
    all.push_back(with_tensors({"q_rope"}, {bf16, Strides::aligned})(each));
    for (const Change& type : types()) all.push_back(type(each));
    for (const Change& feature : features()) all.push_back(feature(each));
    for (const auto& [option, on] : switches_of(each))
      all.push_back(with_schedule(option + (on ? "=off" : "=on"))(each));
    for (const char* text : {"block_m=64", "block_m=128", "block_h=4", "block_h=0", "stages=4", "splits=0", "splits=3"})
      all.push_back(with_schedule(text)(each));
  }
}

void add_chosen_latent(Cases& all) {
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    Case base = with_tensors({"key_indices"}, {i32})(with_head_dim(576)(plain(Target::parse("sm_90a"), pass)));
    base.name += " values-in-keys";
    base.config.head_dim_v = 512;
    base.problem.values_in_keys = true;
    all.push_back(base);
    if (pass == Pass::backward) {
      base.name += " joined-gradients";
      base.problem.joined_gradients = true;
    } else {
      base = with_tensors({"kv_group_descale"}, {f32})(with_tensors({"k_rope"}, {bf16, Strides::aligned})(base));
      base.config.kv_dtype = DType::e4m3;
    }
    all.push_back(base);
  }
}

void add_features(Cases& all, const Case& family) {
  for (const Change& feature : features()) {
    for (const int head_dim : {64, 256}) all.push_back(feature(with_head_dim(head_dim)(family)));
  }
}

// Features meet in the code that all targets share, so one target is enough for their pairs.
void add_pairs(Cases& all, const Case& family) {
  const std::vector<Change> changes = features();
  for (std::size_t first = 0; first < changes.size(); ++first) {
    const Case one = changes[first](with_head_dim(128)(family));
    for (std::size_t second = first + 1; second < changes.size(); ++second) all.push_back(changes[second](one));
    for (const Change& type : types()) all.push_back(type(one));
  }
}

// `names` has the switches of all families, so most are refused by this one.
void add_schedules(Cases& all, const Case& family, const std::set<std::string>& names) {
  const Case narrow = with_head_dim(64)(family);
  Case wide = with_head_dim(128)(family);
  wide.name += " causal";
  wide.config.mask.causal = true;
  for (const Case& base : {narrow, wide}) {
    for (const std::string& option : names) {
      for (const char* value : {"=on", "=off"}) all.push_back(with_schedule(option + value)(base));
    }
    for (const char* text :
         {"block_m=64", "block_m=24", "block_m=512", "block_n=48", "block_n=256", "block_d=64", "block_h=0",
          "block_h=4", "warps=4", "warps=16", "stages=1", "stages=3", "splits=0", "splits=3"})
      all.push_back(with_schedule(text)(base));
  }
  if (!family.config.schedule.kind) all.push_back(with_schedule("kind=specialised")(narrow));
}

void add_small_jobs(Cases& all, Target target) {
  const auto job = [&](attention::Job which, const char* label) {
    return Case{.name = fmt::format("{} {}", target.name(), label), .target = target, .job = which};
  };
  const Case merge = with_tensors({"lse_a", "lse_b", "lse"}, {f32})(job(attention::Job::merge, "merge"));
  for (const DType dtype : {bf16, f16, f32}) all.push_back(with_tensors({"o_a", "o_b", "o"}, {dtype})(merge));

  const Case append = with_tensors(
      {"seqlens_k"}, {i32})(with_tensors({"new_k", "new_v"}, {bf16})(job(attention::Job::append, "append")));
  for (const DType cache : {bf16, e4m3}) {
    const Case base = with_tensors({"k", "v"}, {cache})(append);
    Case rotated = with_tensors({"q", "rotated_q"}, {bf16})(with_tensors({"cos", "sin"}, {f32})(base));
    all.insert(all.end(), {base, rotated, with_tensors({"cu_seqlens_q", "page_table"}, {i64})(base),
                           with_tensors({"k_descale", "v_descale"}, {f32})(base)});
    rotated.name += " interleaved";
    rotated.interleaved = true;
    all.push_back(rotated);
  }

  const Case by_slots = with_tensors(
      {"slot_mapping"}, {i64})(with_tensors({"new_k", "new_v"}, {bf16})(job(attention::Job::append, "append")));
  for (const DType cache : {e5m2, i8}) {
    const Case base = with_tensors({"k", "v"}, {cache})(by_slots);
    all.insert(all.end(), {base, with_tensors({"k_token_descale", "v_token_descale"}, {f32})(base),
                           with_tensors({"positions"}, {i64})(with_tensors({"cos", "sin"}, {f32})(base))});
  }

  const Case search =
      with_tensors({"found_block_mask"}, {i32})(with_head_dim(1)(job(attention::Job::block_mask, "search")));
  for (const Change& feature : features()) {
    const Case each = feature(search);
    if (!each.config.mask_function.empty() || each.config.mask != Mask{}) all.push_back(each);
  }
}

}  // namespace

detail::Request Case::request() const {
  const bool configured = job != attention::Job::merge && job != attention::Job::append;
  detail::Request result = configured ? detail::Request(config, pass, problem)
                                      : detail::Request(job.value_or(attention::Job::merge), problem.tensors);
  result.variant.job = job.value_or(result.variant.job);
  result.variant.interleaved = interleaved;
  return result;
}

std::vector<Case> all_cases() {
  const Cases bases = families();
  std::set<std::string> switches;
  for (const Case& family : bases) {
    for (const auto& [option, on] : switches_of(with_head_dim(64)(family))) switches.insert(option);
  }
  Cases all;
  for (const Case& family : bases) {
    add_types(all, family);
    add_features(all, family);
    add_schedules(all, family, switches);
    if (family.target.name() == "sm_90a" && !family.config.schedule.kind) add_pairs(all, family);
  }
  for (const Target target : distinct_targets()) add_small_jobs(all, target);
  add_latent(all);
  add_chosen_latent(all);
  return all;
}

}  // namespace attnjit::corpus
