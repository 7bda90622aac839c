// The commands. Each returns its exit status, or throws.
#pragma once

#include "cli/flags.hpp"

namespace attnjit::cli {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

// inspect.cpp
int dump(const Flags& flags);
int explain(const Flags& flags);
int devices(const Flags& flags);

// execute.cpp
int run(const Flags& flags);
int check(const Flags& flags);

// bench.cpp
int bench(const Flags& flags);

// tune.cpp
int tune(const Flags& flags);

// verify.cpp
int verify(const Flags& flags);

// bundle.cpp
int bundle_create(const Flags& flags);
int bundle_list(const Flags& flags);

// list_file.cpp
std::vector<PlanRequest> read_list(const std::filesystem::path& path);

// cache.cpp
int cache_list(const Flags& flags);
int cache_warm(const Flags& flags);
int cache_clear(const Flags& flags);

}  // namespace attnjit::cli
