#include "protocol/memory.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace interlock::protocol {

void RealMemory::sleep(const std::uint32_t& word, std::uint32_t expected, std::chrono::microseconds limit) {
  const timespec time{limit.count() / 1000000, limit.count() % 1000000 * 1000};
  ::syscall(SYS_futex, &word, FUTEX_WAIT, expected, &time, nullptr, 0);
}

void RealMemory::wake(const std::uint32_t& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace interlock::protocol
