// This knows nothing of what a class holds. It classifies calls of made-up sizes, and relies only on each fact of a
// class being a threshold on sizes.
#include "call/class_sweep.hpp"

#include <functional>
#include <set>

#include "call/classify.hpp"

namespace attnjit::detail {
namespace {

using Classes = std::set<ProblemClass>;

// Returns all the classes that `at` gives for sizes from 1 to `most`. It tries the powers of two, and halves each
// interval whose ends differ until it has the sizes on both sides of every change.
Classes sweep(std::int64_t most, const std::function<Classes(std::int64_t)>& at) {
  Classes all;
  std::int64_t reached = 0;
  Classes there;
  std::vector<std::pair<std::int64_t, Classes>> ahead;
  while (reached < std::clamp<std::int64_t>(most, 1, max_length)) {
    if (ahead.empty()) {
      const std::int64_t size = std::max<std::int64_t>(std::min(2 * reached, most), 1);
      ahead.emplace_back(size, at(size));
    }
    if (const std::int64_t middle = (reached + ahead.back().first) / 2;
        middle > reached && ahead.back().second != there) {
      ahead.emplace_back(middle, at(middle));
      continue;
    }
    std::tie(reached, there) = std::move(ahead.back());
    ahead.pop_back();
    all.insert(there.begin(), there.end());
  }
  return all;
}

// Rows are counted for one sequence, or for all if they are packed. Paged keys are counted in pages.
struct Size {
  std::int64_t batch, queries, keys;
};

// Cuts a tensor down to a call of this size. Only the tensors that `classify` measures are cut.
void cut(NamedTensor& tensor, const Size& size, bool paged) {
  const auto limit = [&](int axis, std::int64_t most) {
    if (tensor.length(axis) > most) tensor.view.shape[tensor.own_axis(axis)] = most;
  };
  const attention::TensorInfo& info = tensor.info();
  const bool is_pool = paged && info.side == Side::keys;
  if (info.is_matrix() && !is_pool) {
    limit(0, size.batch);
    limit(1, info.side == Side::queries ? size.queries : size.keys);
  }
  if (info.axes == Axes::boundaries) limit(3, size.batch + 1);
  if (info.axes == Axes::per_sequence) limit(3, size.batch);
  if (info.axes == Axes::pages) {
    limit(2, size.batch);
    limit(3, size.keys);
  }
  if (info.axes == Axes::scores) {
    limit(0, size.batch);
    limit(2, size.queries);
  }
}

}  // namespace

std::vector<ProblemClass> classify_up_to(CallTensors largest) {
  const NamedTensor& q = entry_of(largest, TensorId::q);
  const NamedTensor* boundaries = find(largest, TensorId::cu_seqlens_q);
  const NamedTensor* pages = find(largest, TensorId::page_table);
  const Size most{boundaries != nullptr ? boundaries->length(3) - 1 : q.length(0), q.length(1),
                  pages != nullptr ? pages->length(3) : entry_of(largest, TensorId::k).length(1)};
  std::vector<NamedTensor> call;
  const auto classify_at = [&](const Size& size) {
    call.assign(largest.begin(), largest.end());
    for (NamedTensor& tensor : call) {
      if (tensor.is_built_in() && tensor.view.given()) cut(tensor, size, pages != nullptr);
    }
    return Classes{classify(call)};
  };
  const Classes all = sweep(most.batch, [&](std::int64_t batch) {
    return sweep(most.queries, [&](std::int64_t queries) {
      return sweep(most.keys, [&](std::int64_t keys) { return classify_at({batch, queries, keys}); });
    });
  });
  return {all.begin(), all.end()};
}

}  // namespace attnjit::detail
