#include <cmath>
#include <utility>

#include "attnjit/attnjit.hpp"
#include "harness/catch.hpp"
#include "support/number_formats.hpp"
#include "support/system.hpp"

namespace attnjit::test {

TEST_CASE("Every 16-bit number survives a trip through float", "[support]") {
  const DType dtype = GENERATE(DType::f16, DType::bf16);
  int changed = 0;
  for (int bits = 0; bits < 65536; ++bits) {
    const float value = from_half(bits, dtype);
    const std::uint16_t back = to_half(value, dtype);
    const bool same = std::isnan(value) ? std::isnan(from_half(back, dtype)) : std::cmp_equal(back, bits);
    changed += same ? 0 : 1;
  }
  CHECK(changed == 0);
}

TEST_CASE("Conversions round ties to even", "[support]") {
  CHECK(from_bf16(to_bf16(1 + 0x1p-8F)) == 1);
  CHECK(from_bf16(to_bf16(1 + 0x3p-8F)) == 1 + 0x1p-6F);
  CHECK(from_f16(to_f16(2049)) == 2048);
  CHECK(from_f16(to_f16(2051)) == 2052);
  CHECK(from_f16(to_f16(0x3p-25F)) == 0x1p-23F);
  CHECK(from_f16(to_f16(65519)) == 65504);
  CHECK(std::isinf(from_f16(to_f16(65520))));
}

TEST_CASE("Names are read in their usual spellings", "[support]") {
  CHECK(parse_dtype("BFloat16") == DType::bf16);
  CHECK(parse_dtype("half") == DType::f16);
  CHECK(parse_align("TOP_LEFT") == Align::top_left);
  CHECK(parse_schedule_kind("specialized") == ScheduleKind::specialised);
  for (const char* spelling : {"sm90", "sm_90", "SM_90A", "H100"}) CHECK(Target::parse(spelling).name() == "sm_90a");
  CHECK_THAT(message_of<UsageError>([] { Target::parse("sm_70"); }), says("'sm_70'; use one of sm_75, sm_80"));
  CHECK_THROWS_AS(parse_dtype(""), UsageError);
}

TEST_CASE("Shapes refuse what they can't hold", "[support]") {
  CHECK(contiguous_strides({2, 0, 3, 4}) == Dims{12, 12, 4, 1});
  CHECK_THROWS_AS((Dims{1, 1, 1, 1, 1, 1, 1}), UsageError);
  CHECK_THROWS_AS((Dims{1, 2}.swapped(0, 2)), UsageError);
  CHECK_THROWS_AS(contiguous_strides({1 << 30, 1 << 30, 1 << 30}), UsageError);
}

TEST_CASE("A file that can't be replaced leaves no temporary behind", "[support]") {
  const TemporaryFolder folder;
  std::filesystem::create_directory(folder.path() / "taken");
  CHECK_THROWS_AS(replace_file(folder.path() / "taken", "text"), std::system_error);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("A child process's status and streams come back", "[support]") {
  const ProcessResult result = run_process({"/bin/sh", "-c", "echo out; echo error >&2; exit 3"});
  CHECK(result.status == 3);
  CHECK(result.output == "out\n");
  CHECK(result.errors == "error\n");
}

}  // namespace attnjit::test
