#include "stored/bundles.hpp"

#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "attnjit/bundle.hpp"
#include "call/stored_name.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace {

using detail::BundledPlan;

struct Shelf {
  Shelf() {
    std::istringstream files(environment("ATTNJIT_BUNDLE").value_or(""));
    for (std::string file; std::getline(files, file, ':');) {
      if (!file.empty()) add(detail::read_bundle_file(file));
    }
  }

  void add(std::vector<BundledPlan> loaded) {
    for (BundledPlan& each : loaded) {
      auto& place = plans[{each.target, each.problem, each.wanted}];
      place = std::make_shared<const BundledPlan>(std::move(each));
    }
  }

  std::mutex mutex;
  std::map<std::tuple<std::string, std::string, Schedule>, std::shared_ptr<const BundledPlan>> plans;
  bool may_compile = !environment_flag("ATTNJIT_NO_COMPILE");
};

Shelf& the_shelf() {
  static auto& shelf = *new Shelf;
  return shelf;
}

}  // namespace

std::shared_ptr<const BundledPlan> detail::find_bundled(const Request& request, Target target) {
  Shelf& shelf = the_shelf();
  const std::scoped_lock lock(shelf.mutex);
  for (const std::string_view code : {target.name(), ir::describe(target).portable}) {
    for (const Request& each : serving_requests(request)) {
      const auto found = shelf.plans.find({std::string(code), stored_name(each), request.schedule});
      if (found != shelf.plans.end()) return found->second;
    }
  }
  return nullptr;
}

bool detail::may_compile() {
  const std::scoped_lock lock(the_shelf().mutex);
  return the_shelf().may_compile;
}

void detail::check_may_compile(const Request& request, Target target) {
  Shelf& shelf = the_shelf();
  const std::scoped_lock lock(shelf.mutex);
  if (shelf.may_compile) return;
  std::set<std::string> targets;
  for (const auto& [key, each] : shelf.plans) targets.insert(each->target);
  refuse("compiling is forbidden, and no bundle has \"{}\"{} for {}; {}", stored_name(request),
         request.schedule == Schedule{} ? "" : " with " + to_string(request.schedule), target.name(),
         targets.empty() ? "none is loaded"
                         : fmt::format("those loaded have {} plan(s), for {}", shelf.plans.size(), join(targets)));
}

void load_bundle(const std::filesystem::path& file) {
  std::vector<BundledPlan> loaded = detail::read_bundle_file(file);
  const std::scoped_lock lock(the_shelf().mutex);
  the_shelf().add(std::move(loaded));
}

void allow_compiling(bool allowed) {
  const std::scoped_lock lock(the_shelf().mutex);
  the_shelf().may_compile = allowed;
}

std::vector<BundleEntry> list_bundle(const std::filesystem::path& file) {
  std::vector<BundleEntry> entries;
  for (const BundledPlan& each : detail::read_bundle_file(file))
    entries.push_back({each.target, each.problem, each.schedule, each.binary.size()});
  return entries;
}

}  // namespace attnjit
