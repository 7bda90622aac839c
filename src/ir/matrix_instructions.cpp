#include "ir/matrix_instructions.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace attnjit::ir {
namespace {

// Lists `run` elements along a row from each of `starts`.
std::vector<Offset> runs_from(std::initializer_list<Offset> starts, int run) {
  std::vector<Offset> elements;
  for (const Offset start : starts) {
    for (int n = 0; n < run; ++n) elements.push_back(start + Offset{0, n});
  }
  return elements;
}

// In NVIDIA's fragments, four neighbouring lanes share a row, and each of their registers holds `run` elements of it.
// Each further warp of a wgmma holds the next 16 rows.
Fragment in_quads(int run, std::initializer_list<Offset> starts, int warps = 1) {
  Fragment fragment{{{4, {0, run}}, {8, {1, 0}}}, runs_from(starts, run)};
  if (warps > 1) fragment.lanes.push_back({warps, {16, 0}});
  return fragment;
}

Fragment mma_a(int run, int warps = 1) { return in_quads(run, {{0, 0}, {8, 0}, {0, 4 * run}, {8, 4 * run}}, warps); }
Fragment mma_b(int run) { return in_quads(run, {{0, 0}, {0, 4 * run}}).transposed(); }
Fragment mma_c(int warps = 1) { return in_quads(2, {{0, 0}, {8, 0}}, warps); }

// In tensor memory, each lane of a warpgroup has a row. A digit of one value says how many elements it moves at once.
Fragment whole_rows(int columns) {
  return {{{1, {0, 4}}, {32, {1, 0}}, {warps_per_warpgroup, {32, 0}}}, runs_from({{0, 0}}, columns)};
}

// In AMD's fragments, 16 neighbouring lanes go down the rows, and each holds `run` consecutive elements of its row.
Fragment mfma_rows(int run) { return {{{16, {1, 0}}, {4, {0, run}}}, runs_from({{0, 0}}, run)}; }

// Turing's instruction is the first half along k of the later one.
MatrixInstruction shallow_mma() {
  const Fragment b = in_quads(2, {{0, 0}}).transposed();
  return {"mma.m16n8k8", Op::shallow_mma,     feature_set({Feature::mma}), {DType::f16}, 16, 8, 8, 32, mma_c(), b,
          mma_c(),       Summation::truncated};
}

// WMMA's operands are exchanged as an MFMA's are. On gfx11, each half of a warp gets every other column of the result.
// So the lanes take B's columns in an order that leaves eight neighbours in each, as gfx12 does by itself.
MatrixInstruction wmma(std::string_view name, Feature form, const std::vector<DType>& types) {
  const Fragment in_halves{{{16, {1, 0}}, {2, {0, 8}}}, runs_from({{0, 0}}, 8)};
  const Fragment doubled{{{16, {1, 0}}, {2, {0, 0}}}, runs_from({{0, 0}}, 16)};
  const Fragment dealt{{{2, {8, 0}}, {8, {1, 0}}, {2, {0, 0}}}, doubled.elements};
  const bool is_doubled = form == Feature::doubled_wmma;
  return {.name = name,
          .op = Op::wmma,
          .features = feature_set({form}),
          .types = types,
          .m = 16,
          .n = 16,
          .k = 16,
          .lanes = 32,
          .a = is_doubled ? doubled : in_halves,
          .b = (is_doubled ? dealt : in_halves).transposed(),
          .c = in_halves,
          .exchanges_operands = true};
}

std::vector<MatrixInstruction> make_instructions() {
  const std::vector halves{DType::f16, DType::bf16};
  const auto mma = [](std::string_view name, FeatureSet features, const std::vector<DType>& types, int k,
                      Summation summation) {
    return MatrixInstruction{.name = name,
                             .op = Op::mma,
                             .features = features,
                             .types = types,
                             .m = 16,
                             .n = 8,
                             .k = k,
                             .lanes = 32,
                             .a = mma_a(k / 8),
                             .b = mma_b(k / 8),
                             .c = mma_c(),
                             .summation = summation,
                             .reads_tf32 = types[0] == DType::f32};
  };
  const auto wgmma = [](std::string_view name, FeatureSet features, const std::vector<DType>& types, int k,
                        Summation summation) {
    return MatrixInstruction{.name = name,
                             .op = Op::wgmma,
                             .features = features,
                             .types = types,
                             .m = 64,
                             .n = 8,
                             .k = k,
                             .lanes = 128,
                             .a = mma_a(k / 8, warps_per_warpgroup),
                             .b = {},
                             .c = mma_c(warps_per_warpgroup),
                             .summation = summation};
  };
  // Nothing has measured how these add, so they are taken to be no better than Hopper's on 16-bit floats.
  const auto tcgen05 = [](std::string_view name, const std::vector<DType>& types, int k) {
    return MatrixInstruction{.name = name,
                             .op = Op::tcgen05_mma,
                             .features = feature_set({Feature::tensor_memory}),
                             .types = types,
                             .m = tensor_rows,
                             .n = 16,
                             .k = k,
                             .lanes = tensor_rows,
                             .a = whole_rows(k),
                             .b = {},
                             .c = whole_rows(16),
                             .summation = Summation::truncated};
  };
  // With its operands exchanged, an MFMA leaves part of one row in each lane, so a result is already laid out as the
  // left operand of the next product.
  const auto mfma = [](std::string_view name, FeatureSet features, const std::vector<DType>& types, int k) {
    return MatrixInstruction{.name = name,
                             .op = Op::mfma,
                             .features = features,
                             .types = types,
                             .m = 16,
                             .n = 16,
                             .k = k,
                             .lanes = 64,
                             .a = mfma_rows(k / 4),
                             .b = mfma_rows(k / 4).transposed(),
                             .c = mfma_rows(4),
                             .exchanges_operands = true};
  };
  return {
      shallow_mma(),
      mma("mma.m16n8k16", feature_set({Feature::deep_mma}), halves, 16, Summation::truncated),
      mma("mma.m16n8k8.tf32", feature_set({Feature::deep_mma}), {DType::f32}, 8, Summation::truncated),
      mma("mma.m16n8k32.fp8", feature_set({Feature::deep_mma, Feature::warp_fp8}), {DType::e4m3}, 32,
          Summation::narrow),
      wgmma("wgmma.m64nNk16", feature_set({Feature::wgmma}), halves, 16, Summation::truncated),
      wgmma("wgmma.m64nNk32.fp8", feature_set({Feature::wgmma}), {DType::e4m3}, 32, Summation::narrow),
      tcgen05("tcgen05.m128nNk16", halves, 16),
      tcgen05("tcgen05.m128nNk32.fp8", {DType::e4m3}, 32),
      mfma("mfma_16x16x16", feature_set({Feature::mfma}), halves, 16),
      mfma("mfma_16x16x32", feature_set({Feature::mfma, Feature::deep_mfma}), halves, 32),
      mfma("mfma_16x16x4_f32", feature_set({Feature::mfma}), {DType::f32}, 4),
      mfma("mfma_16x16x32_fp8", feature_set({Feature::mfma, Feature::warp_fp8}), {DType::e4m3, DType::e4m3fnuz}, 32),
      wmma("wmma_16x16x16_gfx11", Feature::doubled_wmma, halves),
      wmma("wmma_16x16x16_gfx12", Feature::halved_wmma, {DType::f16, DType::bf16, DType::e4m3}),
  };
}

}  // namespace

bool MatrixInstruction::is_available(const TargetInfo& target, DType dtype) const {
  return (target.features & features) == features && std::ranges::find(types, dtype) != types.end() &&
         (!is_fp8(dtype) || target.has_fp8(dtype));
}

std::span<const MatrixInstruction> matrix_instructions() {
  static const std::vector<MatrixInstruction> rows = make_instructions();
  return rows;
}

bool multiplies(const TargetInfo& target, DType dtype) {
  return std::ranges::any_of(matrix_instructions(),
                             [&](const MatrixInstruction& row) { return row.is_available(target, dtype); });
}

const MatrixInstruction& matrix_instruction(const TargetInfo& target, DType dtype, int warps, int depth) {
  const MatrixInstruction* deepest = nullptr;
  for (const MatrixInstruction& row : matrix_instructions()) {
    const bool suits = row.lanes == warps * target.lanes && row.k <= depth && row.is_available(target, dtype);
    if (suits && (deepest == nullptr || row.k > deepest->k)) deepest = &row;
  }
  if (deepest == nullptr)
    internal_error("{} has no matrix instruction for {} on {} warps", target.name, name(dtype), warps);
  return *deepest;
}

}  // namespace attnjit::ir
