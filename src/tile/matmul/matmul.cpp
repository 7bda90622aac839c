#include "tile/matmul/matmul.hpp"

#include <algorithm>

#include "support/arithmetic.hpp"
#include "support/error.hpp"
#include "tile/copy/shared_copy.hpp"
#include "tile/matmul/fragment_product.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::tile {
namespace {

struct Product {
  const RegisterTile& result;
  const LeftOperand& left;
  const SharedTile& right;
  bool accumulate;
  int exponentials = 0;

  ir::Builder& builder() const { return *result.team().builder; }
  const ir::MatrixInstruction& instruction() const { return result.team().instruction(right.dtype()); }
  const SharedTile* left_in_shared() const { return std::get_if<SharedTile>(&left); }
  std::vector<int> rows() const { return result.layout().offsets(Axis::row, square); }

  std::vector<Value> left_registers(Offset corner) const { return left_square(std::get<RegisterTile>(left), corner); }

  /// Returns the depth of the operands if they are deep, so that k is permuted as in `operand_layout`, and otherwise 0.
  int deep() const {
    const ir::TargetInfo& target = builder().target();
    const auto* registers = std::get_if<RegisterTile>(&left);
    const bool suits = registers != nullptr ? registers->layout().lanes == deep_operand_lanes(target, right.dtype())
                                            : has_k_along_rows();
    return suits ? deep_operand_depth(target, right.dtype()) : 0;
  }

  /// Returns the terms to multiply in place of this part of the left operand. Where k runs down the rows of the right
  /// operand, the left one holds softmax weights, which may be subnormal and still add up to much.
  std::vector<std::vector<Value>> left_terms(const std::vector<Value>& words) const {
    return right.is_transposed() ? std::vector<std::vector<Value>>{words}
                                 : unflushed_terms(builder().target(), right.dtype(), words);
  }

  bool is_float() const { return right.dtype() == DType::f32; }

  bool has_k_along_rows() const {
    return left_in_shared() != nullptr && !left_in_shared()->is_transposed() && right.is_transposed();
  }

  /// Loads a warp's part of one operand, from `corner` on and `depth` elements along k.
  std::vector<Value> operand(Factor factor, Offset corner, int depth) const {
    const Point origin = result.warp_origin();
    const SharedTile* shared = factor == Factor::left ? left_in_shared() : &right;
    const Point start = factor == Factor::left ? Point{origin.row, 0} : Point{0, origin.column};
    const bool is_deep = depth == deep();
    if (is_deep && shared != nullptr) return load_deep_operand(builder(), *shared, start + corner);
    if (is_float() && has_k_along_rows() && builder().target().has(ir::Feature::matrix_loads)) {
      return load_permuted_square(builder(), *shared, start + corner, factor);
    }
    std::vector<Value> words;
    for (int k = 0; k < depth; k += operand_depth(right.dtype())) {
      const int step = is_deep ? k * square / builder().target().lanes : k;
      const Offset at = corner + (factor == Factor::left ? Offset{0, step} : Offset{step, 0});
      std::ranges::copy(shared != nullptr ? load_square(builder(), *shared, start + at, factor) : left_registers(at),
                        std::back_inserter(words));
    }
    return words;
  }
};

// A step is one piece of the right operand, together with the pieces of the left one that it is multiplied with.
struct Step {
  int k;
  int depth;
  /// The piece is operand number `strand` of a weave that starts at `column`.
  int column;
  Weave weave;
  int strand;
  /// There is one left piece for each square of rows. Only the first step of a slice along k holds them.
  std::vector<std::vector<Value>> left{};
  std::vector<Value> right{};

  bool starts_slice() const { return column + strand == 0; }
};

void multiply_fragments(const Product& product, const Step& step, Offset corner, const std::vector<Value>& left,
                        std::span<const Value> right) {
  std::vector<Variable> results;
  std::vector<Value> sums;
  for (const Offset element : product.result.team().fragments().c.elements) {
    const int column = step.column + step.strand + step.weave.column_at(element.column);
    results.push_back(product.result.at(corner + Offset{element.row, column}));
    sums.push_back(product.accumulate || step.k > 0 ? results.back().get() : 0.0F);
  }
  for (const std::vector<Value>& term : product.left_terms(left))
    sums = multiply_add(product.builder(), product.right.dtype(), term, right, sums, product.accumulate);
  for (std::size_t n = 0; n < sums.size(); ++n) results[n].set(sums[n]);
}

std::vector<Step> steps_of(const Product& product) {
  const int depth = product.right.extent().row;
  const int slice = std::max({product.deep(), product.instruction().k, operand_depth(product.right.dtype())});
  const int columns = product.result.layout().offsets(Axis::column, square).back() + square;
  std::vector<Step> steps;
  for (int k = 0; k < depth; k += slice) {
    for (int column = 0; column < columns; column += steps.back().weave.squares * square) {
      const Weave weave(product.builder().target(), product.right, columns - column);
      for (int strand = 0; strand < weave.squares; ++strand)
        steps.push_back({k, std::min(slice, depth - k), column, weave, strand});
    }
  }
  return steps;
}

// Loads the operands of the first step, and of those that are woven with it.
void load_operands(const Product& product, std::span<Step> steps) {
  Step& step = steps.front();
  if (step.starts_slice()) {
    for (const int row : product.rows()) step.left.push_back(product.operand(Factor::left, {row, step.k}, step.depth));
  }
  if (step.weave.squares == 1) step.right = product.operand(Factor::right, {step.k, step.column}, step.depth);
  if (step.weave.squares == 1 || step.strand > 0) return;
  for (int k = step.k; k < step.k + step.depth; k += square) {
    const auto strands =
        step.weave.load(product.builder(), product.right, {k, product.result.warp_origin().column + step.column});
    for (std::size_t n = 0; n < strands.size(); ++n) std::ranges::copy(strands[n], std::back_inserter(steps[n].right));
  }
}

// Returns how many steps before its use an operand is read. A compiler without hints, as ptxas is, finds a good order
// by itself.
std::size_t reads_ahead(const Product& product) {
  const ir::TargetInfo& target = product.builder().target();
  if (!target.has(ir::Feature::scheduling)) return 0;
  if (target.has(ir::Feature::mfma)) return 2;
  // With gfx11's doubled operands, the widest products leave no registers for reading ahead.
  return target.has(ir::Feature::doubled_wmma) && product.right.extent().column > 192 ? 0 : 1;
}

// Tells the compiler in which order to put a product's instructions, where the target takes such hints.
class Interleaving {
 public:
  Interleaving(const Product& product, const std::vector<Step>& steps)
      : builder_(product.builder()),
        overlaps_(overlaps_softmax(builder_.target())),
        rows_(static_cast<int>(product.rows().size())) {
    if (!overlaps_) return;
    // If the weights are the left operand, those for each slice along k are computed during the slice before.
    takes_weights_ = product.left_in_shared() == nullptr && !product.right.is_transposed();
    if (takes_weights_) {
      end_ = steps.back().k;
      first_ = end_ > 0 ? rows_ * square * steps[0].depth / builder_.target().lanes : 0;
      each_ = ceil_div(first_, rows_ * static_cast<int>(std::ranges::count(steps, 0, &Step::k)));
    } else if (product.exponentials > 0) {
      end_ = product.right.extent().row;
      each_ = ceil_div(product.exponentials, rows_ * static_cast<int>(steps.size()));
    }
  }

  void begin() const {
    if (is_urgent()) builder_.set_priority(1);
    if (first_ > 0) builder_.schedule_group(ir::Unit::exponential, first_);
  }

  void after(const Step& step) const {
    for (int row = 0; row < rows_ && step.k < end_; ++row) {
      builder_.schedule_group(ir::Unit::matrix, 1);
      builder_.schedule_group(ir::Unit::exponential, each_);
    }
    if (builder_.target().has(ir::Feature::scheduling)) builder_.schedule_fence();
  }

  void end() const {
    if (is_urgent()) builder_.set_priority(0);
  }

 private:
  // A product that has no softmax to overlap gets a higher priority, and leaves the gaps between its instructions to
  // another warp's softmax.
  bool is_urgent() const { return overlaps_ && !takes_weights_ && each_ == 0; }

  ir::Builder& builder_;
  bool overlaps_;
  int rows_;
  bool takes_weights_ = false;
  /// `first_` exponentials come before the product, and `each_` after every MFMA whose k is less than `end_`.
  int first_ = 0;
  int each_ = 0;
  int end_ = 0;
};

void multiply_on_warps(const Product& product) {
  ensure(product.deep() == 0 || product.right.is_transposed(), "the left operand's layout doesn't suit the right one");

  const std::vector<int> rows = product.rows();
  const int width = product.result.team().fragments().n;
  std::vector<Step> steps = steps_of(product);
  const Interleaving hints(product, steps);
  hints.begin();
  const Step* slice = steps.data();
  for (std::size_t at = 0, loaded = 0; at < steps.size(); ++at) {
    while (loaded < std::min(at + reads_ahead(product) + 1, steps.size()))
      load_operands(product, std::span(steps).subspan(loaded++));
    const Step& step = steps[at];
    if (step.starts_slice()) slice = &step;
    const std::size_t words = step.right.size() * width / square;
    for (std::size_t n = 0; n < rows.size(); ++n) {
      for (int part = 0; part < square / width; ++part) {
        multiply_fragments(product, step, {rows[n], part * width}, slice->left[n],
                           std::span(step.right).subspan(part * words, words));
      }
    }
    hints.after(step);
  }
  hints.end();
}

// One wgmma takes 64 rows and all of a warp's columns. ptxas wants it to fit the registers that a thread has at launch,
// whatever setmaxnreg gives the thread later, so a wider product is done in two halves.
void multiply_on_warpgroups(const Product& product) {
  ir::Builder& builder = product.builder();
  const RegisterTile& result = product.result;
  const Value first_warp = result.team().warp & -ir::warps_per_warpgroup;
  const Point origin = position_of(first_warp, result.layout().warps);
  const std::vector<int> rows = product.rows();
  constexpr int spare_registers = 32;
  const int whole = static_cast<int>(result.registers().size() / rows.size());
  const bool can_halve = product.right.is_transposed() || whole % product.right.slab_columns() == 0;
  const int parts =
      whole + spare_registers > registers_per_thread(builder.target(), builder.warps()) && can_halve ? 2 : 1;
  const int width = whole / parts;
  const SharedTile* shared = product.left_in_shared();
  const ir::Attributes attributes{.dtype = product.right.dtype(),
                                  .transpose_a = shared != nullptr && shared->is_transposed(),
                                  .transpose = !product.right.is_transposed()};
  builder.wgmma_fence();
  for (std::size_t n = 0; n < rows.size(); ++n) {
    for (int k = 0; k < product.right.extent().row; k += product.instruction().k) {
      const std::vector<Value> left = shared != nullptr ? std::vector{shared->descriptor({origin.row + rows[n], k})}
                                                        : product.left_registers({rows[n], k});
      for (int part = 0; part < parts; ++part) {
        builder.wgmma(std::span(result.registers()).subspan((n * parts + part) * width, width), left,
                      product.right.descriptor({k, origin.column + 2 * part * width}), product.accumulate || k > 0,
                      attributes);
      }
    }
  }
  builder.commit(ir::Queue::matmuls);
}

void multiply(const Product& product) {
  const SharedTile* shared = product.left_in_shared();
  const Offset left = shared != nullptr ? shared->extent() : std::get<RegisterTile>(product.left).layout().extent;
  const Offset right = product.right.extent();
  ensure(left.column == right.row && product.result.layout().extent == Offset{left.row, right.column},
         "can't multiply {}x{} by {}x{} into this tile", left.row, left.column, right.row, right.column);
  product.result.team().unit == MatrixUnit::warp ? multiply_on_warps(product) : multiply_on_warpgroups(product);
}

}  // namespace

LeftOperand hold(const Team& team, const SharedTile& buffer, const GlobalMatrix& from, const Value& first_row) {
  if (buffer.stages() > 0) {
    start_load(team, buffer, from, first_row);
    return buffer;
  }
  RegisterTile registers(team, operand_layout(team, buffer.extent(), buffer.dtype()), buffer.dtype());
  load(registers, from, first_row);
  return registers;
}

LeftOperand first_columns(const LeftOperand& operand, int count) {
  return std::visit([&](const auto& tile) -> LeftOperand { return tile.columns(0, count); }, operand);
}

void matmul(const RegisterTile& result, const LeftOperand& left, const SharedTile& right) {
  multiply({result, left, right, false});
}

void matmul_during(int exponentials, const RegisterTile& result, const LeftOperand& left, const SharedTile& right) {
  multiply({result, left, right, false, exponentials});
}

void matmul_add(const RegisterTile& result, const LeftOperand& left, const SharedTile& right) {
  multiply({result, left, right, true});
}

void wait_for_matmuls(const Team& team, int running) {
  if (team.unit == MatrixUnit::warpgroup) team.builder->wait(ir::Queue::matmuls, running);
}

}  // namespace attnjit::tile
