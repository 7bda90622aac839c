// Head dims that tiles have to pad, rows that allow only narrow moves, and thread blocks that share their keys.
#include "harness/attention.hpp"
#include "harness/catch.hpp"

namespace attnjit::test {

using tools::Shape;

BACKEND_TEST(true_widths, "Both passes are right where the matmuls are narrower than the tiles", "[attention]") {
  for (const auto& [keys, values] :
       {std::pair{8, 8}, {40, 72}, {80, 80}, {112, 16}, {136, 136}, {192, 128}, {208, 240}}) {
    check_attention(backend, {.head_dim = keys, .head_dim_v = values, .mask = {.causal = true}},
                    Shape{1, 2, 1, 270, 140}, Pass::backward);
  }
}

SCHEDULE_TEST(cooperative, narrow_moves, "Rows that end at multiples of 8, 4 or 2 bytes are moved whole",
              "[attention]") {
  for (const int head_dim : {100, 50, 25}) {
    for (const DType dtype : {DType::bf16, DType::f32})
      check_attention(backend, {.dtype = dtype, .head_dim = head_dim}, Shape{1, 3, 3, 70, 90}, Pass::backward);
  }
}

SCHEDULE_TEST(specialised, multicast, "Two thread blocks that share their keys are right", "[attention]") {
  for (const bool causal : {false, true}) {
    const Config config{.head_dim = 128, .mask = {.causal = causal}, .schedule = {.switches = {{"multicast", true}}}};
    for (const Shape shape : {Shape{2, 1, 1, 300, 200}, Shape{1, 4, 1, 50, 2100}, Shape{1, 1, 1, 100, 0}})
      check_attention(backend, config, shape);
  }
}

}  // namespace attnjit::test
