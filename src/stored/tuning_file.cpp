#include "stored/tuning_file.hpp"

#include <set>

#include "attnjit/tune.hpp"
#include "call/stored_name.hpp"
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

Json load(const fs::path& path) {
  std::error_code error;
  if (fs::exists(path, error)) return format.parse(format.read(path));
  Json document = format.new_document();
  document["tunings"] = Json::array();
  return document;
}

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

std::optional<fs::path> tuning_file() {
  if (const auto chosen = environment("ATTNJIT_TUNING_FILE")) return *chosen;
  const auto folder = user_folder("XDG_CONFIG_HOME", ".config");
  return folder ? std::optional(*folder / "tuning.json") : std::nullopt;
}

std::vector<Tuning> read_tunings(const std::optional<fs::path>& file) {
  const auto path = file ? file : tuning_file();
  if (!path) return {};
  return detail::reading(*path, [&] { return entries_of(load(*path)); });
}

void save_tuning(const Tuning& tuning, const std::optional<fs::path>& file) {
  const auto path = file ? file : tuning_file();
  if (!path) refuse("there is nowhere to save the tuning; set ATTNJIT_TUNING_FILE, XDG_CONFIG_HOME or HOME");
  std::error_code ignored;
  const fs::path folder = fs::absolute(*path, ignored).parent_path();
  fs::create_directories(folder, ignored);
  const FolderLock lock(folder);
  detail::store(*path, detail::reading(*path, [&] {
    Json document = load(*path);
    const std::vector<Tuning> tunings = entries_of(document);
    const auto place = std::ranges::find_if(tunings, is_for(tuning.model, tuning.target, tuning.problem));
    document["tunings"][place - tunings.begin()] = {{"model", tuning.model},
                                                    {"target", tuning.target},
                                                    {"problem", tuning.problem},
                                                    {"shape", tuning.shape},
                                                    {"schedule", to_string(tuning.schedule)},
                                                    {"seconds", tuning.seconds},
                                                    {"default_seconds", tuning.default_seconds}};
    std::string text = document.dump(2) + '\n';
    if (text.size() > format.max_bytes) refuse("it is full; a tuning file can have {} bytes", format.max_bytes);
    entries_of(format.parse(text));
    return text;
  }));
}

detail::Request detail::tuned(const Request& request, const ir::TargetInfo& target, std::string_view model) {
  if (!request.has_schedule() || request.schedule != Schedule{}) return request;
  const std::vector<Tuning> tunings = read_tunings();
  auto found = tunings.end();
  for (const Request& each : serving_requests(request)) {
    const std::string name = stored_name(each);
    if (found == tunings.end()) found = std::ranges::find_if(tunings, is_for(model, target.name, name));
  }
  if (found == tunings.end()) return request;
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
