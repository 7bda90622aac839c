#include "stored/verification_file.hpp"

#include <tuple>

#include "attnjit/verify.hpp"
#include "attnjit/version.hpp"
#include "schedule/families.hpp"
#include "stored/stored.hpp"
#include "support/log.hpp"
#include "support/system.hpp"

namespace attnjit {
namespace {

constexpr detail::StoredFormat verification_format{"attnjit verification file", 1, 1 << 20};
constexpr const char* verification_list = "verifications";

std::vector<Verification> verifications_in(const detail::Json& document) {
  std::vector<Verification> all;
  for (const detail::Json& entry : document.at(verification_list).get_ref<const detail::Json::array_t&>()) {
    all.push_back({entry.at("model"), entry.at("target"), entry.at("version"),
                   parse_pass(entry.at("pass").get<std::string>()),
                   parse_schedule_kind(entry.at("kind").get<std::string>()), entry.at("passed"), entry.at("speedup")});
  }
  return all;
}

auto subject_of(const Verification& each) {
  return std::tie(each.model, each.target, each.version, each.pass, each.kind);
}

}  // namespace

std::optional<ScheduleKind> unproved_schedule(Target target, Pass pass) {
  const ir::TargetInfo& info = ir::describe(target);
  if (!info.is_proved) return ScheduleKind::cooperative;
  for (const attention::KernelFamily* family : detail::families) {
    if (family->pass == pass && !family->is_proved && info.has(family->meant_for)) return family->kind;
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> verification_file() {
  return detail::configuration_file("ATTNJIT_VERIFICATION_FILE", "verification.json");
}

std::vector<Verification> read_verifications() {
  const auto path = verification_file();
  if (!path) return {};
  return detail::reading(*path, [&] { return verifications_in(verification_format.load(*path, verification_list)); });
}

void save_verification(const Verification& verification) {
  const auto path = verification_file();
  if (!path) refuse("there is nowhere to save the result; set ATTNJIT_VERIFICATION_FILE, XDG_CONFIG_HOME or HOME");
  verification_format.update(*path, verification_list, [&](detail::Json& document) {
    const std::vector<Verification> all = verifications_in(document);
    const auto place = std::ranges::find(all, subject_of(verification), subject_of);
    document[verification_list][place - all.begin()] = {
        {"model", verification.model},     {"target", verification.target},   {"version", verification.version},
        {"pass", name(verification.pass)}, {"kind", name(verification.kind)}, {"passed", verification.passed},
        {"speedup", verification.speedup}};
    verifications_in(verification_format.parse(document.dump()));
  });
}

ir::TargetInfo detail::as_verified(ir::TargetInfo target, std::string_view model) {
  bool has_to_pass = false;
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    const std::optional<ScheduleKind> kind = unproved_schedule(Target::parse(target.name), pass);
    if (!kind) continue;
    const Verification wanted{std::string(model), std::string(target.name), std::string(version()), pass, *kind};
    const std::vector<Verification> all = read_verifications();
    const auto found = std::ranges::find(all, subject_of(wanted), subject_of);
    const bool passed = found != all.end() && found->passed;
    target.withholds_unproved.at(static_cast<int>(pass)) = !passed || found->speedup <= 1;
    // Where there is a schedule to fall back on, a failure needs no further reminder.
    has_to_pass |= target.is_proved ? found == all.end() : !passed;
  }
  if (has_to_pass && target.is_proved) {
    warn(fmt::format("`attnjit verify` would test a schedule that is made for {}, and switch to it if it is faster",
                     model));
  } else if (has_to_pass) {
    warn(fmt::format("the code for {} has not met this hardware; `attnjit verify` tests it here", target.name));
  }
  return target;
}

}  // namespace attnjit
