#include "helpers/run.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include "helpers/paths.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/processes.hpp"
#include "support/sizes.hpp"

namespace interlock::testing {

Outcome run_program(const std::vector<std::string>& words, std::chrono::seconds deadline) {
  const TemporaryFolder folder;
  const std::string out = folder.write("out", ""), err = folder.write("err", "");
  std::vector<const char*> argv = {"env"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  argv.push_back(nullptr);
  const auto start = [&](int) -> int {
    ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    ::dup2(::open(out.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), STDOUT_FILENO);
    ::dup2(::open(err.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), STDERR_FILENO);
    ::execvp(argv[0], const_cast<char* const*>(argv.data()));
    fail_errno("start the program");
  };
  const ProcessEnd end = fork_processes(1, start, {.deadline = deadline})[0];
  EXPECT_FALSE(end.stopped_by_us) << words[0] << " " << end.describe();
  return {end.signal != 0 ? 128 + end.signal : end.exit_code, read_file(out, kGiB), read_file(err, kGiB)};
}

Outcome run_interlock(std::vector<std::string> arguments, std::chrono::seconds deadline) {
  arguments.insert(arguments.begin(), build_path("bin/interlock"));
  return run_program(arguments, deadline);
}

void in_processes(int count, const std::function<void(int)>& body, std::chrono::seconds deadline) {
  const auto checked = [&](int index) {
    body(index);
    return ::testing::Test::HasFailure() ? 1 : 0;
  };
  const auto ends = fork_processes(count, checked, {.deadline = deadline});
  for (int index = 0; index < count; ++index) {
    EXPECT_TRUE(ends[index].ok()) << "process " << index << " " << ends[index].describe();
  }
}

Error error_from(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error;
  }
  ADD_FAILURE() << "no Error was thrown";
  return {ErrorCode::internal, "no Error was thrown"};
}

}  // namespace interlock::testing
