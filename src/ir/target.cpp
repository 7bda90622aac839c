#include "ir/target.hpp"

#include <algorithm>
#include <array>

#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace ir {
namespace {

constexpr FeatureSet turing = feature_set({Feature::core, Feature::tanh, Feature::mma, Feature::matrix_loads,
                                           Feature::indexed_shuffles, Feature::named_barriers});
constexpr FeatureSet ampere =
    turing | feature_set({Feature::paired_conversions, Feature::fast_bf16, Feature::deep_mma, Feature::async_copies});
constexpr FeatureSet ada = ampere | feature_set({Feature::fp8, Feature::warp_fp8});
constexpr FeatureSet blackwell =
    ada | feature_set({Feature::eviction_hints, Feature::prefetches, Feature::vector_atomics, Feature::store_matrix,
                       Feature::early_start});
constexpr FeatureSet warp_roles = feature_set({Feature::tma, Feature::proxy_fences, Feature::election,
                                               Feature::transaction_barriers, Feature::register_reallocation});
constexpr FeatureSet hopper =
    blackwell | warp_roles | feature_set({Feature::wgmma, Feature::clusters, Feature::signals});
constexpr FeatureSet b200 =
    blackwell | warp_roles | feature_set({Feature::tensor_memory, Feature::paired_floats, Feature::clusters});
constexpr FeatureSet b300 = b200 | feature_set({Feature::fast_exponentials});
constexpr FeatureSet cdna2 =
    feature_set({Feature::core, Feature::paired_conversions, Feature::mfma, Feature::warp_loads, Feature::scheduling});
constexpr FeatureSet cdna3 = cdna2 | feature_set({Feature::fp8, Feature::warp_fp8, Feature::bf16_atomics});
constexpr FeatureSet cdna4 =
    cdna3 | feature_set({Feature::fast_bf16, Feature::deep_mfma, Feature::wide_warp_loads, Feature::transposing_reads});
constexpr FeatureSet radeon = feature_set(
    {Feature::core, Feature::paired_conversions, Feature::wmma, Feature::indexed_shuffles, Feature::scheduling});
constexpr FeatureSet rdna3 = radeon | feature_set({Feature::doubled_wmma});
constexpr FeatureSet rdna4 = radeon | feature_set({Feature::halved_wmma, Feature::fp8, Feature::warp_fp8});

// A lane of a CDNA GPU has 512 registers, but only half of them serve ordinary arithmetic, and kernels keep to those.
constexpr TargetInfo cdna(std::string_view name, std::string_view aliases, int shared_bytes, FeatureSet features,
                          int banks, int chiplets, DType fp8 = DType::e4m3) {
  return {.name = name,
          .aliases = aliases,
          .shared_bytes = shared_bytes,
          .features = features,
          .forward_compatible = false,
          .is_proved = false,
          .vendor = Vendor::amd,
          .lanes = 64,
          .registers_per_thread = 256,
          .registers_per_block = 131072,
          .banks = banks,
          .chiplets = chiplets,
          .fp8 = fp8,
          .flushes_subnormals = features == cdna2,
          .waits_count_instructions = true,
          .interleaves_wide_reads = true};
}

// Some of these GPUs have half as many registers again for a block.
constexpr TargetInfo rdna(std::string_view name, std::string_view aliases, FeatureSet features) {
  return {.name = name,
          .aliases = aliases,
          .shared_bytes = 64 * kibibyte,
          .features = features,
          .forward_compatible = false,
          .is_proved = false,
          .vendor = Vendor::amd,
          .registers_per_thread = 256,
          .registers_per_block = 131072};
}

constexpr auto target_table = std::to_array<TargetInfo>({
    {"sm_75", "t4 rtx2080", 64 * kibibyte, turing, 75, 70, 110},
    {"sm_80", "a100 a800 a30", 163 * kibibyte, ampere, 80, 70, 110},
    {"sm_86", "a10 a10g a40 rtx3090", 99 * kibibyte, ampere, 86, 71, 111},
    {"sm_87", "orin", 163 * kibibyte, ampere, 87, 74, 114, /*forward_compatible=*/false, 0, "sm_86"},
    {"sm_89", "l4 l40 l40s rtx4090", 99 * kibibyte, ada, 89, 78, 118},
    {"sm_90a", "sm_90 h100 h200 h800 h20 gh200", 227 * kibibyte, hopper, 90, 80, 120, /*forward_compatible=*/false},
    {"sm_100", "b100 b200 gb200", 227 * kibibyte, blackwell, 100, 86, 127, /*forward_compatible=*/true,
     /*extra_registers=*/2},
    {"sm_100a", "", 227 * kibibyte, b200, 100, 86, 127, /*forward_compatible=*/false, 2, "sm_100"},
    {"sm_103a", "sm_103 b300 gb300", 227 * kibibyte, b300, 103, 88, 129, /*forward_compatible=*/false, 2, "sm_100"},
    {"sm_110", "thor", 227 * kibibyte, blackwell, 110, 90, 130, /*forward_compatible=*/false, 2, "sm_100"},
    {"sm_120", "rtx5090", 99 * kibibyte, blackwell, 120, 87, 128},
    {"sm_121", "gb10", 99 * kibibyte, blackwell, 121, 88, 129, /*forward_compatible=*/false, 0, "sm_120"},
    cdna("gfx90a", "mi210 mi250 mi250x", 64 * kibibyte, cdna2, 32, 1),
    cdna("gfx942", "mi300 mi300a mi300x mi325x", 64 * kibibyte, cdna3, 32, 8, DType::e4m3fnuz),
    cdna("gfx950", "mi350x mi355x", 160 * kibibyte, cdna4, 64, 8),
    rdna("gfx1100", "rx7900 w7900", rdna3),
    rdna("gfx1101", "rx7800", rdna3),
    rdna("gfx1102", "rx7600", rdna3),
    rdna("gfx1103", "780m", rdna3),
    rdna("gfx1150", "890m", rdna3),
    rdna("gfx1151", "8060s", rdna3),
    rdna("gfx1200", "rx9060", rdna4),
    rdna("gfx1201", "rx9070 r9700", rdna4),
});

}  // namespace

std::span<const TargetInfo> targets() { return target_table; }

const TargetInfo& describe(Target target) { return *std::ranges::find(target_table, target.name(), &TargetInfo::name); }

}  // namespace ir

Target Target::parse(std::string_view text) {
  // HIP adds a GPU's modes to its name, as in "gfx942:sramecc+:xnack-". Our code runs in all of them.
  const bool has_modes = is_one_of(text.substr(0, 3), "gfx");
  return Target(find_spelling("target", has_modes ? text.substr(0, text.find(':')) : text, ir::target_table).name);
}

std::vector<Target> Target::all() {
  std::vector<Target> result;
  result.reserve(ir::target_table.size());
  for (const ir::TargetInfo& info : ir::target_table) result.push_back(Target(info.name));
  return result;
}

}  // namespace attnjit
