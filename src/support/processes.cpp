#include "support/processes.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "support/descriptor.hpp"
#include "support/error.hpp"

namespace interlock {
namespace {

struct Child {
  pid_t pid = -1;
  Descriptor errors;  // Closes when the child ends.

  Child(pid_t child, Descriptor pipe) : pid(child), errors(std::move(pipe)) {}
  Child(Child&& other) noexcept : pid(std::exchange(other.pid, -1)), errors(std::move(other.errors)) {}
  ~Child() {
    if (pid < 0) return;
    ::kill(pid, SIGKILL);
    reap(0);
  }

  std::optional<int> reap(int flags) {
    int status = 0;
    pid_t result = 0;
    while ((result = ::waitpid(pid, &status, flags)) < 0 && errno == EINTR) {
    }
    if (result == 0) return std::nullopt;
    pid = -1;
    return status;
  }

  // False once the pipe has closed.
  bool read_error(std::string& error) const {
    char block[4096];
    ssize_t got = 0;
    while ((got = ::read(errors.get(), block, sizeof block)) > 0) error.append(block, got);
    return got != 0;
  }
};

[[noreturn]] void run_child(const std::function<int(int)>& body, int index, pid_t parent, int errors) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  int code = 1;
  try {
    code = body(index);
  } catch (const std::exception& exception) {
    const auto* error = dynamic_cast<const Error*>(&exception);
    if (error != nullptr && error->code() == ErrorCode::invalid_argument) code = 2;
    [[maybe_unused]] const auto written = ::write(errors, exception.what(), std::strlen(exception.what()));
  } catch (...) {
    std::abort();  // Unwinding further would run the parent's code in this process.
  }
  std::fflush(nullptr);
  ::_exit(code);
}

}  // namespace

std::string ProcessEnd::describe() const {
  if (stopped_by_us) return "did not end in time";
  if (signal != 0) return fmt::format("was killed by signal {} ({})", signal, ::strsignal(signal));
  return error.empty() ? fmt::format("exited with status {}", exit_code) : fmt::format("failed: {}", error);
}

std::vector<ProcessEnd> fork_processes(int count, const std::function<int(int)>& body, const ForkOptions& options) {
  using Clock = std::chrono::steady_clock;
  std::fflush(nullptr);
  const pid_t parent = ::getpid();
  std::vector<Child> children;
  children.reserve(count);
  for (int index = 0; index < count; ++index) {
    int ends[2];
    if (::pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) fail_errno("make a pipe");
    Descriptor read_end(ends[0]);
    const Descriptor write_end(ends[1]);
    const pid_t pid = ::fork();
    if (pid < 0) fail_errno("start a process");
    if (pid == 0) {
      for (Child& earlier : children) earlier.errors.reset();
      run_child(body, index, parent, write_end.get());
    }
    children.emplace_back(pid, std::move(read_end));
  }

  std::vector<ProcessEnd> ends(count);
  auto deadline = options.deadline ? Clock::now() + *options.deadline : Clock::time_point::max();
  for (int running = count; running > 0;) {
    std::vector<pollfd> pipes;
    for (const Child& child : children) {
      if (child.pid >= 0 && child.errors) pipes.push_back({child.errors.get(), POLLIN, 0});
    }
    // A child whose pipe has closed is about to end; a grandchild may hold a pipe open past its child's end.
    ::poll(pipes.data(), pipes.size(), pipes.size() < static_cast<std::size_t>(running) ? 1 : 50);
    const bool late = Clock::now() > deadline;
    for (int index = 0; index < count; ++index) {
      Child& child = children[index];
      ProcessEnd& end = ends[index];
      if (child.pid < 0) continue;
      const auto status = child.reap(WNOHANG);
      if (child.errors && !child.read_error(end.error)) child.errors.reset();
      if (!status) {
        if (late) end.stopped_by_us = ::kill(child.pid, SIGKILL) == 0;
        continue;
      }
      --running;
      end.signal = WIFSIGNALED(*status) ? WTERMSIG(*status) : 0;
      end.exit_code = WIFEXITED(*status) ? WEXITSTATUS(*status) : 0;
      if (!end.ok()) deadline = std::min(deadline, Clock::now() + options.grace);
    }
  }
  return ends;
}

}  // namespace interlock
