#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace interlock {

/// How a forked process ended.
struct ProcessEnd {
  int exit_code = 0;
  int signal = 0;              ///< The signal that ended it, if any.
  bool stopped_by_us = false;  ///< It outlived the deadline, or the grace after another's failure.
  std::string error;           ///< The message of an exception that left its body.

  bool ok() const { return exit_code == 0 && signal == 0; }
  /// Such as "was killed by signal 11 (Segmentation fault)".
  std::string describe() const;
};

struct ForkOptions {
  std::optional<std::chrono::milliseconds> deadline;
  /// How long the others may go on once one has failed.
  std::chrono::milliseconds grace{3000};
};

/// Runs `body(index)` in `count` forked processes and waits for all; its result is the exit code, and an exception
/// gives 2 for bad input and 1 otherwise. They die with the calling thread, so none is ever left behind.
std::vector<ProcessEnd> fork_processes(int count, const std::function<int(int)>& body, const ForkOptions& options = {});

}  // namespace interlock
