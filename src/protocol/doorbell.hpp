#pragma once

#include "protocol/memory.hpp"

namespace interlock::protocol {

/// Lets a rank sleep without losing a wake-up. Its word is 1 while some thread of the rank may be asleep.
///
/// A sleeper calls arm(), looks once more for what it awaits, and only then calls sleep(). A waker publishes, calls
/// before_ringing() once, and rings each rank that it has published to. The two fences make sure that the sleeper's
/// last look sees the news, or the waker sees the armed word.
template <class Memory>
struct Doorbell {
  static void arm(std::uint32_t& bell) {
    Memory::store(bell, std::uint32_t{1}, std::memory_order_relaxed);
    Memory::fence(std::memory_order_seq_cst);
  }

  static void sleep(const std::uint32_t& bell, std::chrono::microseconds limit) { Memory::sleep(bell, 1, limit); }

  static void before_ringing() { Memory::fence(std::memory_order_seq_cst); }

  static void ring(std::uint32_t& bell) {
    if (Memory::load(bell, std::memory_order_relaxed) == 0) return;
    Memory::store(bell, std::uint32_t{0}, std::memory_order_relaxed);
    Memory::wake(bell);
  }
};

}  // namespace interlock::protocol
