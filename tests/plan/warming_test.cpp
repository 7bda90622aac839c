// Finding every class of call up to a size, and a margin for one call.
#include <random>
#include <set>

#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {
namespace {

struct Server {
  bool packed, paged;

  // With packed queries, `queries` is their total. With pages of 16, `keys` is the width of the table.
  ForwardTensors call(std::int64_t batch, std::int64_t queries, std::int64_t keys) const {
    const auto tensor = [](DType dtype, const Dims& shape) { return Tensor::contiguous(nullptr, dtype, shape); };
    const Tensor q = tensor(DType::bf16, packed ? Dims{queries, 32, 128} : Dims{batch, queries, 32, 128});
    const Tensor k = tensor(DType::bf16, paged ? Dims{5000, 16, 8, 128} : Dims{batch, keys, 8, 128});
    ForwardTensors tensors{.q = q, .k = k, .v = k, .o = q, .extras = {.seqlens_k = tensor(DType::i32, {batch})}};
    if (packed) tensors.extras.cu_seqlens_q = tensor(DType::i32, {batch + 1});
    if (paged) tensors.extras.page_table = tensor(DType::i32, {batch, keys});
    return tensors;
  }
};

}  // namespace

TEST_CASE("The classes up to a size are exactly those that smaller calls have", "[plan]") {
  std::mt19937 generator(1);
  const auto up_to = [&](double most) {
    return std::llrint(std::pow(most, std::uniform_real_distribution()(generator)));
  };
  for (const Server server : {Server{true, true}, Server{false, true}, Server{false, false}}) {
    const std::vector<ProblemClass> listed = classify_up_to(server.call(200, 3000, 5000));
    std::set<ProblemClass> met;
    for (int n = 0; n < 20000; ++n) met.insert(classify(server.call(up_to(200), up_to(3000), up_to(5000))));
    CHECK(met.size() >= 8);
    CHECK(std::ranges::includes(listed, met));
    CHECK(listed.size() == met.size());
  }
  CHECK(classify_up_to(Server{true, true}.call(0, 0, 0)).size() == 1);
}

BACKEND_TEST(margin_of_a_call, "One plan runs with any margin, and sizes its work for the rest", "[plan]") {
  const int all = backend.device.info().multiprocessors;
  const Config config = backend.configure({.head_dim = 32, .schedule = {.splits = 0}});
  const tools::HostTensors inputs = random_inputs(config, tools::Shape{1, 1, 1, 20, 3000});
  const tools::Workload whole(backend.device, config, inputs);
  const ForwardTensors& tensors = whole.forward_tensors();
  const std::size_t plans = plans_requested().size();
  const tools::Workload fewer(backend.device, config, inputs, tools::TensorLayout::bshd,
                              {.multiprocessor_margin = all - 1});
  fewer.launch();
  check_results(fewer.check());
  CHECK(plans_requested().size() == plans);

  const ForwardPlan plan = ForwardPlan::compile(backend.device, config, classify(tensors));
  CHECK(plan.workspace_size(tensors, {.multiprocessor_margin = all - 1}) < plan.workspace_size(tensors));
  for (const int margin : {-1, all}) {
    CHECK_THAT(
        message_of<UsageError>([&] { forward(backend.device, config, tensors, {.multiprocessor_margin = margin}); }),
        says("must be from 0 to " + std::to_string(all - 1)));
  }
}

}  // namespace attnjit::test
