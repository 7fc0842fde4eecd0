// What the transport's own threads need.
#pragma once

#include <pthread.h>
#include <sys/eventfd.h>

#include <csignal>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "support/descriptor.hpp"
#include "support/error.hpp"

namespace interlock::transport {

/// Threads started while this lives have every signal blocked, so the application's handlers run on its own threads.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

template <class Body>
std::thread start_background_thread(const char* name, Body body) {
  const BlockedSignals blocked;
  try {
    return std::thread([name, body = std::move(body)]() mutable {
      ::pthread_setname_np(::pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    fail(ErrorCode::system, "cannot start a thread: {}", error.what());
  }
}

/// In a forked child the thread does not exist, so it can be neither joined nor detached.
inline void abandon_after_fork(std::thread& thread) { new (&thread) std::thread(); }

/// Wakes a thread from poll().
class Bell {
 public:
  Bell() : event_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!event_) fail_errno("make an eventfd");
  }
  int descriptor() const { return event_.get(); }
  void ring() const { ::eventfd_write(event_.get(), 1); }
  /// Whether it had been rung.
  bool clear() const {
    eventfd_t count = 0;
    return ::eventfd_read(event_.get(), &count) == 0;
  }

 private:
  Descriptor event_;
};

}  // namespace interlock::transport
