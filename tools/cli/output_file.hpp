// The file that a command's -o names.
#pragma once

#include <memory>
#include <system_error>

#include <fmt/core.h>

#include "attnjit/error.hpp"
#include "support/system.hpp"

namespace attnjit::cli {

/// A `FileWriter` that reports its failures as the user's errors, under the name that the user typed.
class OutputFile {
 public:
  explicit OutputFile(std::string path) : path_(std::move(path)) {
    reporting([&] { writer_ = std::make_unique<FileWriter>(path_, Audience::anyone); });
  }

  void write(std::string_view contents) {
    reporting([&] { writer_->write(contents); });
  }

  void commit() {
    reporting([&] { writer_->commit(); });
  }

 private:
  template <class Work>
  void reporting(Work work) const try {
    work();
  } catch (const std::system_error& error) {
    throw UsageError(fmt::format("can't write {}: {}", path_, error.code().message()));
  }

  std::string path_;
  std::unique_ptr<FileWriter> writer_;
};

}  // namespace attnjit::cli
