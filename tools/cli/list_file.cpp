// Reading a list of configurations. Each line holds the flags that `dump` would take, without --device and --target.
#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/options.hpp"

namespace attnjit::cli {
namespace {

constexpr std::uintmax_t max_bytes = 1 << 20;

std::string read_text(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) throw UsageError(error.message());
  if (bytes > max_bytes) throw UsageError(fmt::format("it has {} bytes, and a list can have {}", bytes, max_bytes));
  std::string text = tools::read_at(path, 0, bytes);
  if (text.find('\0') != std::string::npos) throw UsageError("it is not text, or is UTF-16; save it as UTF-8");
  for (std::size_t n = 0; n < text.size(); ++n) {
    if (text[n] == '\r' && text[n + 1] != '\n') text[n] = '\n';
  }
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  return text.starts_with(byte_order_mark) ? text.substr(byte_order_mark.size()) : text;
}

PlanRequest parse_line(const std::string& line, const std::filesystem::path& folder) try {
  Flags flags;
  CLI::App app;
  app.set_help_flag();
  add_code(app, flags);
  app.parse(line);
  for (std::string& file : flags.files) file = folder / file;
  const Problem problem(flags);
  return {problem.config, problem.pass, problem.problem_class};
} catch (const CLI::ParseError& error) {
  throw UsageError(error.what());
}

}  // namespace

std::vector<PlanRequest> read_list(const std::filesystem::path& path) {
  std::vector<PlanRequest> requests;
  int number = 0;
  try {
    std::istringstream text(read_text(path));
    for (std::string line; std::getline(text, line);) {
      ++number;
      line = CLI::detail::trim_copy(line.substr(0, line.find('#')));
      if (!line.empty()) requests.push_back(parse_line(line, path.parent_path()));
    }
  } catch (const UsageError& error) {
    throw UsageError(
        fmt::format("{}{}: {}", path.string(), number > 0 ? fmt::format(", line {}", number) : "", error.what()));
  }
  if (requests.empty()) throw UsageError(fmt::format("{} lists no configuration", path.string()));
  return requests;
}

}  // namespace attnjit::cli
