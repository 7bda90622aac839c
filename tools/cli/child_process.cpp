#include "cli/child_process.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <memory>
#include <system_error>

#include <fmt/core.h>

#include "attnjit/error.hpp"

namespace attnjit::cli {
namespace {

nlohmann::json outcome_of(const std::function<nlohmann::json()>& job) try {
  return job();
} catch (const UsageError& error) {
  return {{"failure", error.what()}, {"refused", true}};
} catch (const std::exception& error) {
  return {{"failure", error.what()}};
}

}  // namespace

nlohmann::json in_child_process(const std::function<nlohmann::json()>& job, int limit_seconds) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::tmpfile(), std::fclose);
  std::fflush(nullptr);
  const pid_t child = file ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "can't start a child process");
  if (child == 0) {
    std::signal(SIGALRM, SIG_DFL);
    alarm(limit_seconds);
    std::fputs(outcome_of(job).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace).c_str(), file.get());
    _exit(std::fflush(file.get()) == 0 ? 0 : 1);
  }
  int status = 0;
  if (waitpid(child, &status, 0) < 0) throw std::system_error(errno, std::generic_category(), "lost a child process");
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
    return {{"failure", fmt::format("no answer within {} s", limit_seconds)}};
  if (WIFSIGNALED(status)) return {{"failure", fmt::format("the process died of signal {}", WTERMSIG(status))}};
  if (status != 0 || std::fseek(file.get(), 0, SEEK_SET) != 0) return {{"failure", "the process gave no answer"}};
  return nlohmann::json::parse(file.get());
}

}  // namespace attnjit::cli
