// The kernel that appends to a cache. Each warp takes one head of one new row; if q is rotated too, there is a warp for
// each of its heads.
#include "attention/serving/serving_kernels.hpp"
#include "support/arithmetic.hpp"
#include "support/number_formats.hpp"

namespace attnjit::attention {
namespace {

using Pair = std::array<Value, 2>;

constexpr int warps = 4;

// A row whose elements are all smaller than this is scaled as if one were this large, so that its descale has an
// inverse.
constexpr float least_peak = 0x1p-80F;

// The tensors that one kind of row is copied with.
struct RowKind {
  TensorId source;
  TensorId destination;
  bool rotates;
  std::optional<TensorId> descale{};
  std::optional<TensorId> token_descale{};
};

constexpr RowKind queries{TensorId::q, TensorId::rotated_q, true};
constexpr RowKind keys{TensorId::new_k, TensorId::k, true, TensorId::k_descale, TensorId::k_token_descale};
constexpr RowKind values{TensorId::new_v, TensorId::v, false, TensorId::v_descale, TensorId::v_token_descale};

class Append {
 public:
  explicit Append(const KernelContext& context)
      : context_(context),
        builder_(context.builder),
        variant_(context.variant),
        at_(context, variant_.has(TensorId::q) ? TensorId::q : TensorId::new_k, warps) {}

  void emit() const {
    builder_.await_earlier();
    builder_.when(at_.exists, [&] {
      const Token token = find_token();
      if (variant_.has(TensorId::q)) copy_row(queries, {at_.batch, at_.row}, token);
      builder_.when(token.is_real & (at_.head < TensorArguments(context_, TensorId::k).shape[2]), [&] {
        const Slot slot = find_slot(token);
        builder_.when(slot.exists, [&] {
          copy_row(keys, slot.place, token);
          copy_row(values, slot.place, token);
        });
      });
    });
  }

 private:
  struct Token {
    Value sequence;
    Value position;
    Value is_real;
  };

  struct Slot {
    Pair place;
    Value exists;
  };

  Value read(TensorId tensor, const std::vector<Value>& indices) const {
    return Lookup(context_).uniform(tensor, indices);
  }

  // Finds the sequence and the position of this warp's row. A sequence's new rows are its last ones. A row that
  // is placed by its slot needs no position.
  Token find_token() const {
    if (variant_.has(TensorId::slot_mapping)) return {at_.batch, 0, true};
    if (!variant_.has(TensorId::cu_seqlens_q)) {
      const Value position =
          read(TensorId::seqlens_k, {at_.batch}) - TensorArguments(context_, TensorId::new_k).shape[1] + at_.row;
      return {at_.batch, position, position >= 0};
    }
    const Value count = TensorArguments(context_, TensorId::cu_seqlens_q).shape[3] - 1;
    const Variable low(builder_, Value(0));
    const Variable high(builder_, count);
    builder_.loop([&] {
      builder_.break_if(high - low <= 1);
      const Value middle = (low + high) / 2;
      const Value earlier = at_.row < read(TensorId::cu_seqlens_q, {middle});
      low.set(select(earlier, low, middle));
      high.set(select(earlier, middle, high));
    });
    const Value end = read(TensorId::cu_seqlens_q, {low + 1});
    const Value position = read(TensorId::seqlens_k, {low}) - (end - at_.row);
    return {low, position, (read(TensorId::cu_seqlens_q, {low}) <= at_.row) & (at_.row < end) & (position >= 0)};
  }

  // Finds a token's place in the cache. A place that is out of range is dropped, since clamping it would overwrite
  // another key.
  Slot find_slot(const Token& token) const {
    const TensorArguments cache(context_, TensorId::k);
    if (variant_.has(TensorId::slot_mapping)) {
      const Value slot = read(TensorId::slot_mapping, {at_.batch, at_.row});
      const Value size = max(cache.shape[1], 1);
      return {{max(slot, 0) / size, max(slot, 0) % size}, within(slot, cache.shape[0] * cache.shape[1])};
    }
    if (!variant_.has(TensorId::page_table))
      return {{token.sequence, token.position}, within(token.position, cache.shape[1])};
    const Value size = max(cache.shape[1], 1);
    const Value page = read(TensorId::page_table, {token.sequence, token.position / size});
    return {{page, token.position % size},
            within(token.position / size, TensorArguments(context_, TensorId::page_table).shape[3]) &
                within(page, cache.shape[0]) & (cache.shape[1] > 0)};
  }

  // Goes through a row in pairs of columns, and gives `visit` the columns and their numbers after any rotation. Columns
  // beyond the row read as zero.
  void for_pairs(const RowKind& kind, const Token& token,
                 const std::function<void(const Pair&, const Pair&)>& visit) const {
    const TensorArguments from(context_, kind.source);
    const int lanes = builder_.target().lanes;
    const Value pairs =
        kind.rotates && variant_.has(TensorId::cos) ? TensorArguments(context_, TensorId::cos).shape[3] : 0;
    const Value position =
        variant_.has(TensorId::positions) ? read(TensorId::positions, {at_.batch, at_.row}) : token.position;
    builder_.repeat(ceil_div(from.shape[3], 2 * lanes), [&](const Value& round) {
      const Value pair = round * lanes + builder_.lane();
      const Value apart = Value(!variant_.interleaved) & (pair < pairs);
      const Pair columns{select(apart, pair, 2 * pair), select(apart, pair + pairs, 2 * pair + 1)};
      Pair numbers;
      for (const int n : {0, 1}) {
        numbers[n] = load_element(builder_, from.address({at_.batch, at_.row, at_.head, columns[n]}),
                                  variant_.element_type(kind.source), columns[n] < from.shape[3]);
      }
      visit(columns, pairs.is(0) ? numbers : rotated(numbers, position, pair, pair < pairs));
    });
  }

  // Returns the largest magnitude in a row after it is multiplied by `factor`. Magnitudes are compared as integers, so
  // that a NaN wins. It then shows in the row's descale even if the cache's type can't hold it.
  Value peak_of(const RowKind& kind, const Token& token, const Value& factor) const {
    const Variable peak(builder_, bit_cast(least_peak, ir::Type::i32));
    for_pairs(kind, token, [&](const Pair&, const Pair& numbers) {
      for (const Value& number : numbers) peak.set(max(peak, bit_cast(number * factor, ir::Type::i32) & 0x7fffffff));
    });
    return bit_cast(over_lanes(builder_, peak, builder_.target().lanes - 1, ir::max), ir::Type::f32);
  }

  // Copies one row, rotating and scaling it as needed. One lane reads both columns of a pair before it writes either,
  // so the destination may be the source.
  void copy_row(const RowKind& kind, const Pair& place, const Token& token) const {
    const TensorArguments to(context_, kind.destination);
    const DType dtype = variant_.element_type(kind.destination);
    Value factor = 1.0F;
    if (kind.descale && variant_.has(*kind.descale)) factor = inverse(read(*kind.descale, {token.sequence, at_.head}));
    if (kind.token_descale && variant_.has(*kind.token_descale)) {
      const Value descale = peak_of(kind, token, factor) * (1 / largest_quantised(dtype));
      store_element(builder_, TensorArguments(context_, *kind.token_descale).address({place[0], place[1], at_.head}),
                    descale, DType::f32, builder_.lane() == 0);
      factor = factor * inverse(descale);
    }
    for_pairs(kind, token, [&](const Pair& columns, const Pair& numbers) {
      for (const int n : {0, 1}) {
        store_element(builder_, to.address({place[0], place[1], at_.head, columns[n]}), numbers[n] * factor, dtype,
                      columns[n] < to.shape[3]);
      }
    });
  }

  Pair rotated(const Pair& numbers, const Value& position, const Value& pair, const Value& turns) const {
    Lookup lookup(context_);
    const Value cos = lookup(TensorId::cos, {position, pair});
    const Value sin = lookup(TensorId::sin, {position, pair});
    const auto& [x, y] = numbers;
    return {select(turns, fma(x, cos, -(y * sin)), x), select(turns, fma(x, sin, y * cos), y)};
  }

  // The hardware's reciprocal is approximate, and one step of Newton's method corrects its last bit.
  static Value inverse(const Value& number) {
    const Value rough = reciprocal(number);
    return fma(fma(-number, rough, 1.0F), rough, rough);
  }

  KernelContext context_;
  ir::Builder& builder_;
  const Variant& variant_;
  RowNumber at_;
};

}  // namespace

void build_append(ir::ProgramBuilder& program, const Variant& variant) {
  const KernelContext context{program, program.add_kernel("attnjit_append", warps), variant, {}};
  Append(context).emit();
}

}  // namespace attnjit::attention
