#include "tile/copy/shared_copy.hpp"

#include <algorithm>
#include <bit>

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

// Loads an operand without matrix loads, so each lane reads its own elements along k. It reads whole chunks if k runs
// along the rows in memory. Otherwise it needs a transposing read, or a read for each element.
std::vector<Value> load_by_lanes(ir::Builder& builder, const SharedTile& from, const Point& corner, Factor factor) {
  const ir::MatrixInstruction& mma = square_instruction(builder.target());
  const ir::Fragment& fragment = factor == Factor::left ? mma.a : mma.b;
  const Point start = position_of(builder.lane(), fragment.lanes) + corner;
  const int bytes = size_of(from.dtype());
  const int count = static_cast<int>(fragment.elements.size());
  const bool along_rows = from.is_transposed() == (factor == Factor::right);
  if (!along_rows && builder.target().has(ir::Feature::transposing_reads) && bytes == 2) {
    const Point stored = position_of(builder.lane(), {{4, {0, 4}}, {square, {1, 0}}});
    return builder.load_transposed(from.address((from.is_transposed() ? stored.transposed() : stored) + corner));
  }
  const int together = along_rows ? std::min(count, ir::chunk_bytes / bytes) : 1;
  std::vector<Value> words;
  for (int n = 0; n < count; n += together)
    append_bytes(words, n * bytes,
                 builder.load_shared(from.address(start + fragment.elements[n]), ir::Type::i32, together * bytes));
  return words;
}

// No matrix load gives floats in the order of the fragments, so each lane reads its own elements. It reads them in runs
// if k is along the rows in memory.
std::vector<Value> load_floats(ir::Builder& builder, const SharedTile& from, const Point& corner, Factor factor) {
  const ir::MatrixInstruction& mma = square_instruction(builder.target());
  const ir::Fragment fragment =
      factor == Factor::left ? ir::Fragment{mma.a.lanes, square_elements(builder.target())} : mma.b;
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

// In RDNA's tiles, a lane's elements make whole chunks.
void load_in_chunks(const RegisterTile& to, const SharedTile& from) {
  ensure(!from.is_transposed(), "a tile can't be loaded in chunks from its transpose");
  const std::vector<Variable>& registers = to.registers();
  for (std::size_t first = 0; first < registers.size(); first += ir::chunk_bytes / 4) {
    const ir::SharedAddress address = from.address(to.origin() + to.layout().elements[4 * first / size_of(to.dtype())]);
    const auto words = to.team().builder->load_shared(address, registers[first].operand().type, ir::chunk_bytes);
    for (std::size_t n = 0; n < words.size(); ++n) registers[first + n].set(words[n]);
  }
}

void scatter_square(ir::Builder& builder, const SharedTile& to, const Point& start,
                    const std::vector<Variable>& words) {
  ensure(size_of(to.dtype()) > 1, "a tile of bytes can't be stored transposed");
  const std::vector<Offset> elements = square_elements(builder.target());
  for (std::size_t n = 0; n < elements.size(); ++n) {
    const ir::SharedAddress place = to.address(start + elements[n]);
    to.dtype() == DType::f32 ? builder.store_shared(place, {words[n]})
                             : builder.store_shared_half(place, words[n / 2] >> static_cast<int>(n % 2) * 16);
  }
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
    const Offset second = factor == Factor::left ? Offset{0, square} : Offset{square, 0};
    std::ranges::copy(load_by_lanes(builder, from, corner + second, factor), std::back_inserter(words));
    return words;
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
  const Point lane = position_of(builder.lane(), deep_operand_lanes(builder.target(), from.dtype()));
  return builder.load_shared(from.address((from.is_transposed() ? lane.transposed() : lane) + corner), ir::Type::i32,
                             ir::chunk_bytes);
}

Weave::Weave(const ir::TargetInfo& target, const SharedTile& right, int columns) : run(square * square / target.lanes) {
  if (right.is_transposed() || !gathers_columns(target, right.dtype())) return;
  // The operands of more squares would take too many registers.
  const int most = target.has(ir::Feature::doubled_wmma) ? 2 : 4;
  squares = std::min(static_cast<int>(std::bit_floor<unsigned>(columns / square)), most);
}

std::vector<std::vector<Value>> Weave::load(ir::Builder& builder, const SharedTile& from, const Point& corner) const {
  const ir::Fragment& fragment = square_instruction(builder.target()).b;
  const Point lane = position_of(builder.lane(), fragment.lanes);
  const auto read = [&](std::size_t n) {
    const Point at = Point{lane.row, column_at(lane.column)} + corner + fragment.elements[n];
    return builder.load_shared(from.address(at), ir::Type::i32, 2 * squares);
  };
  std::vector<std::vector<Value>> operands(squares);
  for (std::size_t n = 0; n < fragment.elements.size(); n += 2) {
    const std::vector<Value> first = read(n);
    const std::vector<Value> second = read(n + 1);
    for (std::size_t word = 0; word < first.size(); ++word) {
      operands[2 * word].push_back(permute(first[word], second[word], ir::low_halves));
      operands[2 * word + 1].push_back(permute(first[word], second[word], ir::high_halves));
    }
  }
  return operands;
}

std::vector<Variable> square_registers(const RegisterTile& tile, Offset corner) {
  if (is_fp8(tile.dtype())) {
    const auto first = tile.registers().begin() + tile.layout().index_of(corner) / 4;
    return {first, first + 2 * square * square / 4 / tile.team().builder->target().lanes};
  }
  const std::vector<Offset> elements = square_elements(tile.team().builder->target());
  std::vector<Variable> registers;
  for (std::size_t n = 0; n < elements.size(); n += 4 / size_of(tile.dtype()))
    registers.push_back(tile.at(corner + elements[n]));
  return registers;
}

// Where both halves of a warp need all of a row, each gets the other's part by shuffles.
std::vector<Value> left_square(const RegisterTile& tile, Offset corner) {
  const std::vector<Variable> registers = square_registers(tile, corner);
  std::vector<Value> words(registers.begin(), registers.end());
  ir::Builder& builder = *tile.team().builder;
  if (!builder.target().has(ir::Feature::doubled_wmma)) return words;
  const Value is_upper = builder.lane() >= square;
  for (std::size_t n = 0; n < registers.size(); ++n) {
    const Value own = words[n];
    const Value other = builder.shuffle_xor(own, square);
    words[n] = select(is_upper, other, own);
    words.push_back(select(is_upper, own, other));
  }
  return words;
}

void load(const RegisterTile& to, const SharedTile& from) {
  if (to.team().builder->target().has(ir::Feature::wmma)) return load_in_chunks(to, from);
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
    if (to.is_transposed()) return scatter_square(builder, to, from.origin() + place, registers);
    const int per_register = 4 / size_of(from.dtype());
    const int words = from.layout().run() / per_register;
    for (int n = 0; n < std::ssize(registers); n += words) {
      builder.store_shared(to.address(from.origin() + place + square_elements(builder.target())[per_register * n]),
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
    const int count = axis == Axis::column ? std::min(tile.layout().run(), ir::chunk_bytes / 4) : 1;
    const ir::SharedAddress address = array + (along(axis, tile.origin()) + offsets[next]) * 4;
    std::ranges::copy(tile.team().builder->load_shared(address, ir::Type::f32, 4 * count), std::back_inserter(values));
  }
  return values;
}

}  // namespace attnjit::tile
