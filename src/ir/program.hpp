// These types hold the IR as data: instructions, kernels, and the recipe that launches them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "attnjit/dtype.hpp"
#include "ir/operations.hpp"

namespace attnjit::ir {

/// A type says what one lane's register holds. A pair of 16-bit numbers travels as an i32.
enum class Type : std::uint8_t { pred, i32, i64, f32 };

/// A word holds a value of any type: an integer sign-extended, a predicate as 0 or 1, or a float as its bits.
using Word = std::int64_t;

inline Word to_word(float value) { return std::bit_cast<std::int32_t>(value); }
inline float to_float(Word word) { return std::bit_cast<float>(static_cast<std::int32_t>(word)); }

/// An operand is either a register, named by `id`, or a constant, held in `bits`.
struct Operand {
  static constexpr int constant = -1;

  Type type = Type::i32;
  int id = constant;
  Word bits = 0;

  bool is_constant() const { return id == constant; }
  auto operator<=>(const Operand&) const = default;
};

/// Each kind of asynchronous work is committed in groups, and waited for, apart from the others. The loads and stores
/// of tensor memory have no groups, so a wait is for all of them.
enum class Queue : std::uint8_t { copies, tensor_stores, matmuls, tcgen05_loads, tcgen05_stores };

/// A unit is the kind of instruction that a scheduling group is made of.
enum class Unit : std::uint8_t { matrix, exponential };

/// Attributes are the constants that belong to an instruction. The operation table says which fields each one reads.
struct Attributes {
  int index = 0;
  int count = 0;
  int bytes = 0;
  /// This is the index of the shared buffer that the address must lie in.
  int buffer = 0;
  DType dtype = DType::f32;
  Queue queue = Queue::copies;
  /// For a matmul, these two say that k is not the contiguous axis of A, and of B. For a matrix load or store,
  /// `transpose` says that each 8×8 matrix is transposed.
  bool transpose_a = false;
  bool transpose = false;
  /// Whether all active lanes take the same branch.
  bool uniform = false;
  /// Whether the data that a copy reads should leave L2 before anything else.
  bool evict_first = false;
  /// Whether a TMA load writes to the same place in every block of the cluster, and reports to each one's mbarrier.
  bool multicast = false;

  auto operator<=>(const Attributes&) const = default;
};

struct Instruction {
  Op op = Op::comment;
  std::vector<Operand> results{};
  std::vector<Operand> operands{};
  Attributes attributes{};
  /// This many bytes are added to the first operand, where that is an address.
  int displacement = 0;
  std::string comment{};
};

struct Register {
  Type type;
  /// A variable may be written many times. Any other register is written once, and ends with its region.
  bool variable = false;
};

struct SharedBuffer {
  std::string name;
  int offset = 0;
  int bytes = 0;
};

/// A tensor map describes a tensor of 16-bit elements to TMA. The first axis is contiguous. `Number` is a register of
/// the recipe until a launch gives it a value. The hardware takes strides of zero and strides in any order, and its
/// addresses wrap around at 2⁶⁴, which lets a map step backwards. It faults if `address` is not real memory, even when
/// the whole box is out of bounds.
template <class Number>
struct TensorMap {
  static constexpr int rank = 4;

  Number address{};
  std::array<Number, rank> sizes{};
  /// These are the strides, in bytes, of the axes after the first.
  std::array<Number, rank - 1> strides{};
  /// The box is the extent that one copy moves. Its rows, of 32, 64 or 128 bytes, are swizzled over their whole width.
  std::array<int, rank> box{};

  template <class Convert>
  auto transform(Convert convert) const {
    TensorMap<decltype(convert(address))> result{.address = convert(address), .box = box};
    for (int axis = 0; axis < rank; ++axis) result.sizes[axis] = convert(sizes[axis]);
    for (int axis = 0; axis < rank - 1; ++axis) result.strides[axis] = convert(strides[axis]);
    return result;
  }
};

/// A parameter of a kernel records where in the recipe its argument comes from.
struct Parameter {
  std::string name;
  Operand source{};
  std::optional<TensorMap<Operand>> map{};
};

struct Function {
  std::vector<Parameter> parameters{};
  std::vector<Register> registers{};
  std::vector<Instruction> body{};
};

struct Kernel : Function {
  std::string name{};
  int threads = 0;
  /// The compiler must leave room for this many blocks on a multiprocessor.
  int resident_blocks = 1;
  /// This many consecutive blocks form a cluster. The compiled kernel records it, so a launch need not know.
  int cluster = 1;
  /// Whether neighbouring operations on floats should be emitted in pairs, which changes no result.
  bool pairs_floats = false;
  std::vector<SharedBuffer> buffers{};
  /// The number of blocks is a value of the recipe. The launch is skipped if it is zero.
  Operand blocks{};

  bool starts_early() const { return std::ranges::find(body, Op::await_earlier, &Instruction::op) != body.end(); }
  bool has_tensor_memory() const { return std::ranges::count(body, Op::tcgen05_allocate, &Instruction::op) > 0; }
  int shared_bytes() const { return buffers.empty() ? 0 : buffers.back().offset + buffers.back().bytes; }
};

/// A program is a list of kernels that one call launches in order.
struct Program {
  const TargetInfo* target = nullptr;
  std::string description{};
  /// The recipe is arithmetic that runs on the host. It turns a call's named inputs into the kernels' arguments and
  /// grids.
  Function recipe{};
  Operand workspace_bytes{.type = Type::i64};
  std::vector<Kernel> kernels{};
};

}  // namespace attnjit::ir
