#include "stored/tuning_file.hpp"

#include <set>

#include "attnjit/tune.hpp"
#include "call/stored_name.hpp"
#include "schedule/families.hpp"
#include "schedule/generated.hpp"
#include "stored/stored.hpp"
#include "support/log.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;
using detail::Json;

constexpr detail::StoredFormat format{"attnjit tuning file", 1, 16 << 20};

std::vector<Tuning> entries_of(const Json& document) {
  std::vector<Tuning> tunings;
  for (const Json& entry : document.at("tunings").get_ref<const Json::array_t&>()) {
    tunings.push_back({entry.at("model"), entry.at("target"), entry.at("problem"), entry.at("shape"),
                       parse_schedule(entry.at("schedule").get<std::string>()), entry.at("seconds"),
                       entry.at("default_seconds")});
  }
  return tunings;
}

auto is_for(std::string_view model, std::string_view target, std::string_view problem) {
  return [=](const Tuning& each) { return each.model == model && each.target == target && each.problem == problem; };
}

}  // namespace

std::optional<fs::path> tuning_file() { return detail::configuration_file("ATTNJIT_TUNING_FILE", "tuning.json"); }

std::vector<Tuning> read_tunings(const std::optional<fs::path>& file) {
  const auto path = file ? file : tuning_file();
  if (!path) return {};
  return detail::reading(*path, [&] { return entries_of(format.load(*path, "tunings")); });
}

void save_tuning(const Tuning& tuning, const std::optional<fs::path>& file) {
  const auto path = file ? file : tuning_file();
  if (!path) refuse("there is nowhere to save the tuning; set ATTNJIT_TUNING_FILE, XDG_CONFIG_HOME or HOME");
  format.update(*path, "tunings", [&](Json& document) {
    const std::vector<Tuning> tunings = entries_of(document);
    const auto place = std::ranges::find_if(tunings, is_for(tuning.model, tuning.target, tuning.problem));
    document["tunings"][place - tunings.begin()] = {{"model", tuning.model},
                                                    {"target", tuning.target},
                                                    {"problem", tuning.problem},
                                                    {"shape", tuning.shape},
                                                    {"schedule", to_string(tuning.schedule)},
                                                    {"seconds", tuning.seconds},
                                                    {"default_seconds", tuning.default_seconds}};
    entries_of(format.parse(document.dump()));
  });
}

detail::Request detail::tuned(const Request& request, const ir::TargetInfo& target, std::string_view model) {
  if (!request.has_schedule() || request.schedule != Schedule{}) return request;
  const std::vector<Tuning> tunings = read_tunings();
  auto found = tunings.end();
  for (const std::string_view code : {target.name, target.portable}) {
    for (const Request& each : serving_requests(request)) {
      const std::string name = stored_name(each);
      if (found == tunings.end()) found = std::ranges::find_if(tunings, is_for(model, code, name));
    }
  }
  if (found == tunings.end() || is_withheld(request.variant.pass, found->schedule.kind, target)) return request;
  Request changed = request;
  changed.schedule = found->schedule;
  try {
    changed.schedule = detail::Generated(changed, target).schedule;
  } catch (const UsageError& error) {
    warn(fmt::format("the tuned schedule for {} can't be built, so the default is used: {}", found->problem,
                     error.what()));
    return request;
  }
  return changed;
}

void detail::check_has_tunings(std::string_view model) {
  std::set<std::string, std::less<>> models;
  for (const Tuning& tuning : read_tunings()) models.insert(tuning.model);
  if (!models.contains(model))
    refuse("nothing is tuned for '{}'; the tuning file has: {}", model, models.empty() ? "no model" : join(models));
}

}  // namespace attnjit
