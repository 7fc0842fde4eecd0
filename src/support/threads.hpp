#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace interlock {

/// A thread that takes no signals, so that the host program's handlers run where the program expects them.
template <class Body>
std::thread start_thread(const char* name, Body body) {
  struct Blocked {
    sigset_t before{};
    Blocked() {
      sigset_t all;
      sigfillset(&all);
      for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP}) sigdelset(&all, fault);
      pthread_sigmask(SIG_BLOCK, &all, &before);
    }
    ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } const blocked;
  std::thread thread(std::move(body));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace interlock
