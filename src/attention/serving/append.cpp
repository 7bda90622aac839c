// The kernel that appends to a cache. Each warp takes one head of one new row; if q is rotated too, there is a warp for
// each of its heads.
#include "attention/serving/serving_kernels.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int warps = 4;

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
      if (variant_.has(TensorId::q)) copy_row(TensorId::q, TensorId::rotated_q, {at_.batch, at_.row}, token, true);
      builder_.when(token.is_real & (at_.head < TensorArguments(context_, TensorId::k).shape[2]), [&] {
        const Slot slot = find_slot(token);
        builder_.when(slot.exists, [&] {
          copy_row(TensorId::new_k, TensorId::k, slot.place, token, true, TensorId::k_descale);
          copy_row(TensorId::new_v, TensorId::v, slot.place, token, false, TensorId::v_descale);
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
    std::array<Value, 2> place;
    Value exists;
  };

  Value read(TensorId tensor, const std::vector<Value>& indices) const {
    return Lookup(context_).uniform(tensor, indices);
  }

  // Finds the sequence and the position of this warp's row. A sequence's new rows are its last ones.
  Token find_token() const {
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
    if (!variant_.has(TensorId::page_table))
      return {{token.sequence, token.position}, within(token.position, cache.shape[1])};
    const Value size = max(cache.shape[1], 1);
    const Value page = read(TensorId::page_table, {token.sequence, token.position / size});
    return {{page, token.position % size},
            within(token.position / size, TensorArguments(context_, TensorId::page_table).shape[3]) &
                within(page, cache.shape[0]) & (cache.shape[1] > 0)};
  }

  // Copies one row, rotating and scaling it as needed. One lane reads both columns of a pair before it writes either,
  // so the destination may be the source.
  void copy_row(TensorId source, TensorId destination, const std::array<Value, 2>& place, const Token& token,
                bool rotates, std::optional<TensorId> descale = {}) const {
    const TensorArguments from(context_, source);
    const TensorArguments to(context_, destination);
    const int lanes = builder_.target().lanes;
    const Value pairs = rotates && variant_.has(TensorId::cos) ? TensorArguments(context_, TensorId::cos).shape[3] : 0;
    const Value factor = descale && variant_.has(*descale) ? inverse(read(*descale, {token.sequence, at_.head})) : 1.0F;
    builder_.repeat(ceil_div(from.shape[3], 2 * lanes), [&](const Value& round) {
      const Value pair = round * lanes + builder_.lane();
      const Value apart = Value(!variant_.interleaved) & (pair < pairs);
      const std::array columns{select(apart, pair, 2 * pair), select(apart, pair + pairs, 2 * pair + 1)};
      std::array<Value, 2> numbers;
      for (const int n : {0, 1}) {
        numbers[n] = load_element(builder_, from.address({at_.batch, at_.row, at_.head, columns[n]}),
                                  variant_.element_type(source), columns[n] < from.shape[3]);
      }
      if (!pairs.is(0)) numbers = rotated(numbers, token.position, pair, pair < pairs);
      for (const int n : {0, 1}) {
        store_element(builder_, to.address({place[0], place[1], at_.head, columns[n]}), numbers[n] * factor,
                      variant_.element_type(destination), columns[n] < from.shape[3]);
      }
    });
  }

  std::array<Value, 2> rotated(const std::array<Value, 2>& numbers, const Value& position, const Value& pair,
                               const Value& turns) const {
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
