// Reading and writing a schedule as text, such as "kind=cooperative, block_m=64".
#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "attnjit/config.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace {

constexpr auto numbers = std::to_array<Spelling<std::optional<int> Schedule::*>>({
    {&Schedule::block_m, "block_m"},
    {&Schedule::block_n, "block_n"},
    {&Schedule::block_d, "block_d"},
    {&Schedule::block_h, "block_h"},
    {&Schedule::warps, "warps"},
    {&Schedule::stages, "stages"},
    {&Schedule::splits, "splits"},
});

void set(Schedule& schedule, std::string_view field, std::string_view value) {
  if (is_one_of(field, "kind")) {
    schedule.kind = parse_schedule_kind(value);
  } else if (is_one_of(value, "on off true false")) {
    schedule.switches[std::string(field)] = is_one_of(value, "on true");
  } else {
    int& number = (schedule.*parse_spelling("field of a schedule", field, numbers)).emplace();
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error != std::errc() || end != value.data() + value.size())
      refuse("the schedule's {} is '{}'; it must be an integer", field, value);
  }
}

}  // namespace

Schedule parse_schedule(std::string_view text) {
  std::string compact(text);
  std::erase(compact, ' ');
  Schedule schedule;
  for (std::string_view rest = compact; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos) refuse("'{}' in the schedule is not NAME=VALUE", item);
    set(schedule, item.substr(0, equals), item.substr(equals + 1));
  }
  return schedule;
}

std::string to_string(const Schedule& schedule) {
  std::vector<std::string> items;
  if (schedule.kind) items.push_back(fmt::format("kind={}", name(*schedule.kind)));
  for (const auto& field : numbers) {
    if (const std::optional<int> value = schedule.*field.meaning)
      items.push_back(fmt::format("{}={}", field.name, *value));
  }
  for (const auto& [option, on] : schedule.switches) items.push_back(option + (on ? "=on" : "=off"));
  return join(items);
}

}  // namespace attnjit
