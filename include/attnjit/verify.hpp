// The record of `attnjit verify`, which tests on the user's own GPU the schedules that have not met such hardware.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "attnjit/config.hpp"
#include "attnjit/target.hpp"

namespace attnjit {

/// Returns the kind of schedule that this target has for the pass, but that has never run on such a GPU.
std::optional<ScheduleKind> unproved_schedule(Target target, Pass pass);

/// What came of testing one kind of schedule for one pass.
struct Verification {
  /// These two are the device's `DeviceInfo::model` and the name of its target.
  std::string model;
  std::string target;
  /// The version of attnjit that was tested. Any other ignores the entry.
  std::string version;
  Pass pass = Pass::forward;
  ScheduleKind kind = ScheduleKind::cooperative;
  bool passed = false;
  /// How many times as fast as the cooperative schedule it was. If it passed and this is over 1, it is the default.
  double speedup = 0;
};

/// Returns $ATTNJIT_VERIFICATION_FILE, or else attnjit/verification.json in the user's folder for configuration.
std::optional<std::filesystem::path> verification_file();

/// Returns the entries of that file, which need not exist. Throws UsageError if it is damaged.
std::vector<Verification> read_verifications();

/// Adds an entry, in place of any for the same model, target, version, pass and kind. A process reads the file only
/// once for each device, before it compiles its first kernel there.
void save_verification(const Verification& verification);

}  // namespace attnjit
