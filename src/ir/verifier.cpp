#include "ir/verifier.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/matrix_instructions.hpp"
#include "ir/printer.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"

namespace attnjit::ir {
namespace {

// No larger cluster is sure to fit on every GPU that has clusters.
constexpr int max_cluster = 8;

void check(bool holds, const Instruction& instruction, std::string_view problem) {
  if (!holds) internal_error("{}: `{}`", problem, print(instruction));
}

bool fits(char letter, Type type, std::optional<Type>& common) {
  const auto agrees = [&] { return (common = common.value_or(type)) == type; };
  switch (letter) {
    case 'p': return type == Type::pred;
    case 'i': return type == Type::i32;
    case 'l': return type == Type::i64;
    case 'f': return type == Type::f32;
    case 'w': return type == Type::i32 || type == Type::f32;
    case 'N': return type != Type::pred && agrees();
    case 'I': return (type == Type::i32 || type == Type::i64) && agrees();
    case 'B': return type != Type::f32 && agrees();
    case 'A': return agrees();
    default: return true;
  }
}

bool matches(std::string_view pattern, const std::vector<Operand>& operands, std::optional<Type>& common) {
  const bool repeats = pattern.ends_with('*');
  if (repeats) pattern.remove_suffix(1);
  if (repeats ? operands.size() < pattern.size() : operands.size() != pattern.size()) return false;
  for (std::size_t n = 0; n < operands.size(); ++n) {
    if (!fits(pattern[std::min(n, pattern.size() - 1)], operands[n].type, common)) return false;
  }
  return true;
}

bool moves_whole_words(int bytes, std::size_t words) {
  return std::has_single_bit(static_cast<unsigned>(bytes)) && bytes <= 16 && std::cmp_equal(words, ceil_div(bytes, 4));
}

bool valid_wgmma(const Instruction& instruction) {
  const auto a = std::span(instruction.operands).subspan(2);
  const bool in_shared = a.size() == 1 && a[0].type == Type::i64;
  const bool in_registers = a.size() == 4 && !instruction.attributes.transpose_a &&
                            std::ranges::all_of(a, [](const Operand& word) { return word.type == Type::i32; });
  return (in_shared || in_registers) && instruction.results.size() % 4 == 0 && instruction.results.size() <= 128;
}

bool valid_tcgen05_mma(const Instruction& instruction) {
  const Attributes& attributes = instruction.attributes;
  const Type a = instruction.operands[3].type;
  return (a == Type::i64 || (a == Type::i32 && !attributes.transpose_a)) && attributes.count % 16 == 0 &&
         attributes.count >= 16 && attributes.count <= 256;
}

bool is_power_of_two(std::size_t number, std::size_t least, std::size_t most) {
  return std::has_single_bit(number) && number >= least && number <= most;
}

// Looks for a row of the table of matrix instructions that the target has, and that takes these operands.
bool is_in_table(const Instruction& instruction, const TargetInfo& target) {
  const DType dtype = instruction.attributes.dtype;
  return std::ranges::any_of(matrix_instructions(), [&](const MatrixInstruction& row) {
    if (row.op != instruction.op || !row.is_available(target, dtype)) return false;
    return row.b.elements.empty() ||
           instruction.operands.size() == row.a.registers(dtype) + row.b.registers(dtype) + row.c.elements.size();
  });
}

Feature feature_of(Queue queue) {
  if (queue == Queue::copies) return Feature::core;
  if (queue == Queue::tensor_stores) return Feature::tma;
  return queue == Queue::matmuls ? Feature::wgmma : Feature::tensor_memory;
}

bool can_pack(DType dtype, const TargetInfo& target) {
  return dtype == DType::f16 || (dtype == DType::bf16 && target.has(Feature::paired_conversions));
}

bool valid_attributes(const Instruction& instruction, const TargetInfo& target) {
  const Attributes& attributes = instruction.attributes;
  const std::size_t results = instruction.results.size();
  const std::size_t operands = instruction.operands.size();
  const bool half = size_of(attributes.dtype) == 2;
  const bool fp8 = target.has_fp8(attributes.dtype);
  switch (instruction.op) {
    case Op::atomic_add:
      if (attributes.dtype == DType::bf16) return operands == 2 && target.has(Feature::bf16_atomics);
      return operands == 2 || (operands == 5 && target.has(Feature::vector_atomics));
    case Op::load_to_shared:
      return attributes.bytes == 4 || (attributes.bytes == 16 && target.has(Feature::wide_warp_loads));
    case Op::copy_async:
      if (attributes.bytes != 4 && attributes.bytes != 8 && attributes.bytes != 16) return false;
      [[fallthrough]];
    case Op::tensor_load: return !attributes.evict_first || target.has(Feature::eviction_hints);
    case Op::set_priority: return attributes.index >= 0 && attributes.index <= 3;
    case Op::bulk_load: return attributes.bytes > 0 && attributes.bytes % 16 == 0;
    case Op::pack: return can_pack(attributes.dtype, target);
    case Op::push_bytes: return fp8;
    case Op::unpack: return half || fp8;
    case Op::mma:
    case Op::shallow_mma:
    case Op::wmma:
    case Op::mfma: return is_in_table(instruction, target);
    case Op::wgmma:
      return is_in_table(instruction, target) && (half || (!attributes.transpose && !attributes.transpose_a)) &&
             valid_wgmma(instruction);
    case Op::tcgen05_mma: return is_in_table(instruction, target) && valid_tcgen05_mma(instruction);
    case Op::tcgen05_allocate:
    case Op::tcgen05_free: return is_power_of_two(attributes.count, 32, tensor_columns);
    case Op::tcgen05_load: return is_power_of_two(results, 1, 128);
    case Op::tcgen05_store: return is_power_of_two(operands - 1, 1, 128);
    case Op::shuffle_xor:
    case Op::broadcast: return instruction.results[0].type != Type::i64 && attributes.index < target.lanes;
    case Op::load_global:
    case Op::peek_global:
    case Op::load_shared: return moves_whole_words(attributes.bytes, results);
    case Op::store_global: return moves_whole_words(attributes.bytes, operands - 2);
    case Op::store_shared: return moves_whole_words(attributes.bytes, operands - 1);
    case Op::load_matrix: return std::has_single_bit(results) && results <= 4;
    case Op::store_matrix: return std::has_single_bit(operands - 1) && operands - 1 <= 4;
    case Op::commit:
    case Op::wait: return attributes.count >= 0 && target.has(feature_of(attributes.queue));
    case Op::grow_registers:
    case Op::shrink_registers: return attributes.count % 8 == 0 && attributes.count >= 24 && attributes.count <= 256;
    default: return true;
  }
}

// Walks a kernel, keeping the open regions and the values that each has defined.
class RegionChecker {
 public:
  RegionChecker(const Kernel& kernel, const TargetInfo& target)
      : kernel_(kernel), target_(target), in_scope_(kernel.registers.size()) {}

  void run() {
    for (const Instruction& instruction : kernel_.body) {
      check_registers(instruction);
      check(!describe(instruction.op).whole_warp || std::ranges::all_of(regions_, &Region::uniform), instruction,
            "every lane must execute this, but it is in a divergent region");
      check(instruction.op != Op::barrier_sync || target_.has(Feature::named_barriers) ||
                instruction.attributes.count == kernel_.threads,
            instruction, "this target's barriers are for the whole block");
      const bool needs_cluster =
          describe(instruction.op).feature == Feature::clusters || instruction.attributes.multicast;
      check(instruction.op != Op::tcgen05_mma ||
                (kernel_.cluster <= 2 && instruction.attributes.count % (16 * kernel_.cluster) == 0),
            instruction, "only a pair of blocks can share a product, in halves of whole squares");
      check(kernel_.cluster > 1 || !needs_cluster, instruction, "this is for a kernel with clusters");
      follow_control(instruction);
    }
    ensure(regions_.size() == 1, "a region of {} is never closed", kernel_.name);
  }

 private:
  struct Region {
    Op opener = Op::comment;
    bool uniform = true;
    std::vector<int> values{};
  };

  void check_registers(const Instruction& instruction) {
    for (const Operand& operand : instruction.operands) {
      check(operand.is_constant() || kernel_.registers[operand.id].variable || in_scope_[operand.id], instruction,
            "a value is used outside the region that made it");
    }
    for (const Operand& result : instruction.results) {
      if (kernel_.registers[result.id].variable) continue;
      check(!in_scope_[result.id] && instruction.op != Op::wgmma, instruction, "only a variable can be written again");
      in_scope_[result.id] = true;
      regions_.back().values.push_back(result.id);
    }
  }

  void close(const Instruction& instruction, bool matches_opener) {
    check(matches_opener, instruction, "this doesn't match the open region");
    for (const int id : regions_.back().values) in_scope_[id] = false;
    regions_.pop_back();
  }

  void follow_control(const Instruction& instruction) {
    const Op opener = regions_.back().opener;
    if (instruction.op == Op::begin_if) regions_.push_back({Op::begin_if, instruction.attributes.uniform});
    if (instruction.op == Op::begin_loop) regions_.push_back({Op::begin_loop});
    if (instruction.op == Op::end_if) close(instruction, opener == Op::begin_if || opener == Op::begin_else);
    if (instruction.op == Op::end_loop) close(instruction, opener == Op::begin_loop);
    if (instruction.op == Op::begin_else) {
      close(instruction, opener == Op::begin_if && regions_.back().uniform);
      regions_.push_back({Op::begin_else});
    }
    if (instruction.op == Op::break_if) {
      const auto left = std::ranges::find_if(regions_.rbegin(), regions_.rend(), [](const Region& region) {
        return region.opener == Op::begin_loop || !region.uniform;
      });
      check(left != regions_.rend() && left->uniform, instruction, "this has no loop that all its lanes can leave");
    }
  }

  const Kernel& kernel_;
  const TargetInfo& target_;
  std::vector<bool> in_scope_;
  std::vector<Region> regions_{1};
};

}  // namespace

bool has_right_signature(const Instruction& instruction) {
  const OpInfo& info = describe(instruction.op);
  std::optional<Type> common;
  return matches(info.results, instruction.results, common) && matches(info.operands, instruction.operands, common);
}

void verify_signature(const Instruction& instruction) {
  check(has_right_signature(instruction), instruction, "wrong number or types of operands");
}

void verify(const Instruction& instruction, const TargetInfo& target) {
  verify_signature(instruction);
  if (!target.has(describe(instruction.op).feature)) internal_error("{} lacks `{}`", target.name, print(instruction));
  check(valid_attributes(instruction, target), instruction, "invalid attributes");
}

void verify(const Program& program) {
  const TargetInfo& target = *program.target;
  for (const Kernel& kernel : program.kernels) {
    ensure(kernel.threads <= target.threads_per_block, "{} has too many threads for {}", kernel.name, target.name);
    ensure(kernel.shared_bytes() <= target.shared_bytes, "{} has {} bytes of shared memory, too much for {}",
           kernel.name, kernel.shared_bytes(), target.name);
    ensure(kernel.cluster >= 1 && kernel.cluster <= (target.has(Feature::clusters) ? max_cluster : 1),
           "{} can't have clusters of {} blocks on {}", kernel.name, kernel.cluster, target.name);
    RegionChecker(kernel, target).run();
  }
}

}  // namespace attnjit::ir
