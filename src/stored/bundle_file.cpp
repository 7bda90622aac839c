#include "stored/bundle_file.hpp"

#include "attnjit/version.hpp"
#include "stored/stored_program.hpp"
#include "support/hash.hpp"

namespace attnjit::detail {
namespace {

constexpr StoredFormat format{"attnjit bundle", 1, 1 << 30};

std::vector<BundledPlan> parse(std::string_view contents) {
  if (!contents.starts_with('{')) refuse("it is not an {}", format.name);
  const std::size_t line_end = contents.find('\n');
  if (line_end == std::string_view::npos || contents.size() - line_end <= hash_digits) refuse("it is cut short");
  const Json document = format.parse(contents.substr(0, line_end));
  const std::string_view body = contents.substr(0, contents.size() - hash_digits);
  if (!contents.ends_with(hash(body))) refuse("its checksum is wrong: it is damaged, cut short, or was copied as text");

  std::string_view binaries = body.substr(line_end + 1);
  std::vector<BundledPlan> plans;
  for (const Json& entry : document.at("plans").get_ref<const Json::array_t&>()) {
    const auto bytes = entry.at("bytes").get<std::size_t>();
    if (bytes > binaries.size()) refuse("it lacks a plan's binary");
    plans.push_back({entry.at("target"), entry.at("problem"), parse_schedule(entry.at("wanted").get<std::string>()),
                     parse_schedule(entry.at("schedule").get<std::string>()), restore_program(entry.at("program")),
                     std::string(binaries.substr(0, bytes))});
    binaries.remove_prefix(bytes);
  }
  return plans;
}

}  // namespace

std::vector<BundledPlan> read_bundle_file(const std::filesystem::path& path) {
  return reading(path, [&] { return parse(format.read(path)); });
}

void write_bundle_file(const std::filesystem::path& path, const std::vector<BundledPlan>& plans) {
  Json document = format.new_document();
  document["written_by"] = version();
  Json& entries = document["plans"] = Json::array();
  for (const BundledPlan& plan : plans) {
    entries.push_back({{"target", plan.target},
                       {"problem", plan.problem},
                       {"wanted", to_string(plan.wanted)},
                       {"schedule", to_string(plan.schedule)},
                       {"bytes", plan.binary.size()},
                       {"program", store_program(plan.program)}});
  }
  std::string contents = document.dump() + '\n';
  for (const BundledPlan& plan : plans) contents += plan.binary;
  contents += hash(contents);
  if (contents.size() > format.max_bytes)
    refuse("the bundle would have {} bytes, and can have {}; make several", contents.size(), format.max_bytes);
  // A bundle is read far from where it is made, so it is parsed once now to catch any fault before it ships.
  reading(path, [&] { return parse(contents); });
  store(path, contents);
}

}  // namespace attnjit::detail
