#include "helpers/paths.hpp"

#include <filesystem>

#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/files.hpp"

namespace interlock::testing {

std::string source_path(const std::string& relative) { return SOURCE_DIR "/" + relative; }
std::string build_path(const std::string& relative) { return BINARY_DIR "/" + relative; }

std::optional<std::string> corpus_path() {
  const std::string path = environment("INTERLOCK_CORPUS").value_or(source_path("../shared/corpus"));
  return std::filesystem::is_directory(path) ? std::optional(path) : std::nullopt;
}

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "interlock-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) fail_errno("make a temporary folder");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, const std::string& content) const {
  write_file(path(name), content);
  return path(name);
}

}  // namespace interlock::testing
