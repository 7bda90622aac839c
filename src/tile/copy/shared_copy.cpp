#include "tile/copy/shared_copy.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace attnjit::tile {
namespace {

using ir::matrix_size;

// Counts the consecutive elements along k that a lane holds of an operand.
int run_of(const ir::MatrixInstruction& mma) {
  return Layout{.extent = {}, .lanes = mma.a.lanes, .warps = {}, .elements = {}}.run();
}

// Lanes 8m to 8m+7 give the addresses of the rows in memory of matrix m. The four matrices go down, then across.
ir::SharedAddress matrix_row(ir::Builder& builder, const SharedTile& tile, const Point& corner) {
  const Offset next_row = tile.is_transposed() ? Offset{0, 1} : Offset{1, 0};
  const int chunk = ir::chunk_bytes / size_of(tile.dtype());
  const Offset matrix = tile.is_transposed() ? Offset{chunk, matrix_size} : Offset{matrix_size, chunk};
  const std::vector<Digit> digits{{matrix_size, next_row}, {2, {matrix.row, 0}}, {2, {0, matrix.column}}};
  return tile.address(position_of(builder.lane(), digits) + corner);
}

// Loads an operand without matrix loads, so each lane reads its own four elements along k. That takes one read if k
// runs along the rows in memory or if the target has transposing reads, and otherwise four.
std::vector<Value> load_by_lanes(ir::Builder& builder, const SharedTile& from, const Point& corner, Factor factor) {
  const ir::MatrixInstruction& mma = square_instruction(builder.target());
  const ir::Fragment& fragment = factor == Factor::left ? mma.a : mma.b;
  const Point start = position_of(builder.lane(), fragment.lanes) + corner;
  const int bytes = size_of(from.dtype());
  if (from.is_transposed() == (factor == Factor::right))
    return builder.load_shared(from.address(start), ir::Type::i32, 4 * bytes);
  if (builder.target().has(ir::Feature::transposing_reads) && bytes == 2) {
    const Point stored = position_of(builder.lane(), {{4, {0, 4}}, {square, {1, 0}}});
    return builder.load_transposed(from.address((from.is_transposed() ? stored.transposed() : stored) + corner));
  }
  std::vector<Value> words(bytes, 0);
  for (int n = 0; n < 4; ++n) {
    const Value element = builder.load_shared(from.address(start + fragment.elements[n]), ir::Type::i32, bytes)[0];
    words[n * bytes / 4] = words[n * bytes / 4] | element << n * bytes % 4 * 8;
  }
  return words;
}

// No matrix load gives floats in the order of the fragments, so each lane reads its own elements. It reads them in runs
// if k is along the rows in memory.
std::vector<Value> load_floats(ir::Builder& builder, const SharedTile& from, const Point& corner, Factor factor) {
  const ir::MatrixInstruction& mma = square_instruction(builder.target());
  const ir::Fragment& fragment = factor == Factor::left ? mma.a : mma.b;
  const int run = from.is_transposed() == (factor == Factor::right) ? run_of(mma) : 1;
  const Point start = position_of(builder.lane(), fragment.lanes) + corner;
  std::vector<Value> values;
  for (int column = 0; column < (factor == Factor::left ? 1 : square); column += mma.n) {
    for (std::size_t n = 0; n < fragment.elements.size(); n += run) {
      const ir::SharedAddress address = from.address(start + fragment.elements[n] + Offset{0, column});
      std::ranges::copy(builder.load_shared(address, ir::Type::f32, 4 * run), std::back_inserter(values));
    }
  }
  return values;
}

template <class Visit>
void for_squares(const RegisterTile& tile, Visit visit) {
  const Layout& layout = tile.layout();
  for (const int row : layout.offsets(Axis::row, square)) {
    for (const int column : layout.offsets(Axis::column, operand_depth(tile.dtype()))) visit(Offset{row, column});
  }
}

}  // namespace

std::vector<Value> load_square(ir::Builder& builder, const SharedTile& from, const Point& corner, Factor factor) {
  if (from.dtype() == DType::f32) return load_floats(builder, from, corner, factor);
  if (!builder.target().has(ir::Feature::matrix_loads)) {
    std::vector<Value> words = load_by_lanes(builder, from, corner, factor);
    if (!is_fp8(from.dtype())) return words;
    return {words[0],
            load_by_lanes(builder, from, corner + (factor == Factor::left ? Offset{0, square} : Offset{square, 0}),
                          factor)[0]};
  }
  return builder.load_matrix(matrix_row(builder, from, corner), 4, from.is_transposed() == (factor == Factor::left));
}

// ldmatrix takes four floats for a row of eight 16-bit elements, so a lane gets every fourth float along k.
std::vector<Value> load_permuted_square(ir::Builder& builder, const SharedTile& from, const Point& corner,
                                        Factor factor) {
  // Each read gives the registers of one instruction, or of two on the right, in the order that it takes them.
  const bool left = factor == Factor::left;
  const std::vector<Digit> digits{{left ? square : matrix_size, {1, 0}}, {left ? 2 : 4, {0, 4}}};
  std::vector<Value> values;
  for (const int further : {0, square / 2}) {
    const Point stored = position_of(builder.lane(), digits) + (left ? Offset{0, further} : Offset{further, 0});
    std::vector<Value> words =
        builder.load_matrix(from.address((left ? stored : stored.transposed()) + corner), 4, false);
    if (left) std::swap(words[1], words[2]);
    for (const Value& word : words) values.push_back(bit_cast(word, ir::Type::f32));
  }
  return values;
}

std::vector<Value> load_deep_operand(ir::Builder& builder, const SharedTile& from, const Point& corner) {
  const Point lane = position_of(builder.lane(), deep_operand_lanes());
  return builder.load_shared(from.address((from.is_transposed() ? lane.transposed() : lane) + corner), ir::Type::i32,
                             ir::chunk_bytes);
}

std::vector<Variable> square_registers(const RegisterTile& tile, Offset corner) {
  if (is_fp8(tile.dtype())) {
    const auto first = tile.registers().begin() + tile.layout().index_of(corner) / 4;
    return {first, first + 2 * square * square / 4 / tile.team().builder->target().lanes};
  }
  const std::vector<Offset>& elements = tile.team().fragments().a.elements;
  std::vector<Variable> registers;
  for (std::size_t n = 0; n < elements.size(); n += 4 / size_of(tile.dtype()))
    registers.push_back(tile.at(corner + elements[n]));
  return registers;
}

void load(const RegisterTile& to, const SharedTile& from) {
  for_squares(to, [&](Offset corner) {
    const std::vector<Value> words = load_square(*to.team().builder, from, to.warp_origin() + corner, Factor::left);
    const std::vector<Variable> registers = square_registers(to, corner);
    for (std::size_t n = 0; n < words.size(); ++n) registers[n].set(words[n]);
  });
}

void store(const SharedTile& to, const RegisterTile& from, int first_column) {
  ir::Builder& builder = *from.team().builder;
  for_squares(from, [&](Offset corner) {
    const Offset place{corner.row, corner.column - first_column};
    if (place.column < 0 || place.column >= to.extent().column) return;
    const std::vector<Variable> registers = square_registers(from, corner);
    if (builder.target().has(ir::Feature::store_matrix) && from.dtype() != DType::f32) {
      return builder.store_matrix(matrix_row(builder, to, from.warp_origin() + place),
                                  {registers.begin(), registers.end()}, to.is_transposed());
    }
    ensure(!to.is_transposed(), "only stmatrix can transpose");
    const int per_register = 4 / size_of(from.dtype());
    const int words = from.layout().run() / per_register;
    for (int n = 0; n < std::ssize(registers); n += words) {
      builder.store_shared(to.address(from.origin() + place + from.team().fragments().a.elements[per_register * n]),
                           {registers.begin() + n, registers.begin() + n + words});
    }
  });
}

void store_whole_rows(const SharedTile& to, const Value& first_column, const RegisterTile& from) {
  constexpr int chunk_words = ir::chunk_bytes / 4;
  for (int word = 0; word < std::ssize(from.registers()); word += chunk_words) {
    const auto first = from.registers().begin() + word;
    const Point at{from.origin().row, first_column + 4 * word / size_of(from.dtype())};
    from.team().builder->store_shared(to.address(at), {first, first + chunk_words});
  }
}

std::vector<Value> load_line_values(const RegisterTile& tile, Axis axis, const ir::SharedAddress& array) {
  const std::vector<int> offsets = tile.layout().offsets(axis);
  std::vector<Value> values;
  while (values.size() < offsets.size()) {
    const std::size_t next = values.size();
    const int count = axis == Axis::column ? tile.layout().run() : 1;
    const ir::SharedAddress address = array + (along(axis, tile.origin()) + offsets[next]) * 4;
    std::ranges::copy(tile.team().builder->load_shared(address, ir::Type::f32, 4 * count), std::back_inserter(values));
  }
  return values;
}

}  // namespace attnjit::tile
