// The protocols on real memory, between two real processes.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <memory>
#include <vector>

#include "helpers/run.hpp"
#include "protocol/doorbell.hpp"
#include "protocol/ll.hpp"
#include "protocol/ll128.hpp"
#include "protocol/semaphore.hpp"
#include "protocol/simple.hpp"
#include "support/hash.hpp"

namespace interlock::protocol {
namespace {

constexpr std::size_t kCapacity = 600;
constexpr std::uint64_t kSlots = 8;
constexpr std::uint64_t kMessages = 200'000;
constexpr std::uint64_t kWrap = std::uint64_t{1} << RealMemory::kFlagBits;
using Bell = Doorbell<RealMemory>;

struct ShortFlagMemory : RealMemory {
  static constexpr int kFlagBits = 8;
};

struct Shared {
  alignas(kLineBytes) std::byte fifo[FifoEnd::memory_bytes(kSlots, 4 * kCapacity)];
  struct alignas(kLineBytes) Side {
    std::uint32_t bell;
    std::uint64_t semaphore, flag, data;
  } sides[2];
};

std::shared_ptr<Shared> map_shared() {
  void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {static_cast<Shared*>(memory), [](Shared* shared) { munmap(shared, sizeof(Shared)); }};
}

/// The sleep outlasts the test's deadline, so a lost wake-up fails it.
template <class Condition>
void await(std::uint32_t& bell, int spins, Condition holds) {
  for (int spin = 0; !holds(); ++spin) {
    if (spin < spins) continue;
    const std::uint32_t ticket = Bell::arm(bell);
    if (holds()) return;
    Bell::sleep(bell, ticket, 2 * testing::kDeadline);
  }
}

void ring(std::uint32_t& bell) {
  Bell::before_ringing();
  Bell::ring(bell);
}

/// Mostly short, so that the ends of slots keep old flags for long; but long where the real flag wraps.
std::size_t length_of(std::uint64_t step) {
  const std::uint64_t dice = hash_values(step);
  if (step + kSlots - kWrap < 2 * kSlots) return kCapacity;
  return dice / 64 % (dice % 64 == 0 ? kCapacity + 1 : 40);
}

std::byte byte_of(std::uint64_t dice, std::size_t index) {
  return static_cast<std::byte>((dice >> (index % 8 * 8)) + index);
}

/// The run straddles step 2^32.
template <class P>
void stress_fifo() {
  const std::shared_ptr<Shared> shared = map_shared();
  const std::uint64_t first = kWrap - kMessages / 2 / 256 * 256;
  FifoEnd end{.memory = shared->fifo,
              .slots = kSlots,
              .slot_stride = P::slot_stride(kCapacity),
              .step = first,
              .known_head = first};
  end.head() = first;
  testing::in_processes(2, [&](int side) {
    std::vector<std::byte> staging(kCapacity + 16);
    end.staging = staging.data();
    for (std::uint64_t step = first; step < first + kMessages; ++step) {
      const std::size_t bytes = length_of(step);
      const std::uint64_t dice = hash_values(step, 1), stamp = step / 1000;
      if (side == 0) {
        await(shared->sides[0].bell, 300, [&] { return P::has_credit(end); });
        for (std::size_t i = 0; i < bytes; ++i) P::outbox(end, bytes)[i] = byte_of(dice, i);
        P::send(end, bytes, stamp);
      } else {
        Arrival arrival = Arrival::none;
        await(shared->sides[1].bell, 300, [&] { return (arrival = P::poll(end, bytes, stamp)) != Arrival::none; });
        ASSERT_TRUE(arrival == Arrival::ready) << "step " << step;
        for (std::size_t i = 0; i < bytes; ++i)
          ASSERT_TRUE(P::inbox(end, bytes)[i] == byte_of(dice, i)) << "step " << step;
        P::release(end);
      }
      ring(shared->sides[1 - side].bell);
    }
  });
  EXPECT_EQ(end.head(), first + kMessages);
}

TEST(Stress, Simple) { stress_fifo<Simple<RealMemory>>(); }
TEST(Stress, LL) { stress_fifo<LL<RealMemory>>(); }
TEST(Stress, LLWithAFlagThatWrapsEvery256Messages) { stress_fifo<LL<ShortFlagMemory>>(); }
TEST(Stress, LL128) { stress_fifo<LL128<RealMemory>>(); }

TEST(Stress, SemaphoreAndFlagWithSleepingWaiters) {
  const std::shared_ptr<Shared> shared = map_shared();
  constexpr std::uint64_t rounds = 10'000;
  auto &first = shared->sides[0], &second = shared->sides[1];
  first.bell = second.bell = 0xffffff00;  // The bells' counts wrap too.
  testing::in_processes(2, [&](int side) {
    for (std::uint64_t round = 1; round <= rounds; ++round) {
      const int spins = hash_values(round, side) % 512;
      if (side == 0) {
        second.data = round;
        Semaphore<RealMemory>::signal(second.semaphore, 2);
        ring(second.bell);
        await(first.bell, spins, [&] { return Flag<RealMemory>::is_set(first.flag, round); });
        ASSERT_EQ(first.data, round);
      } else {
        await(second.bell, spins, [&] { return Semaphore<RealMemory>::try_take(second.semaphore, 0, 2); });
        first.data = second.data;
        Flag<RealMemory>::set(first.flag, round);
        ring(first.bell);
      }
    }
  });
  EXPECT_EQ(first.data, rounds);
}

template <class P>
void expect_foreign_stamp_seen() {
  const std::shared_ptr<Shared> shared = map_shared();
  std::vector<std::byte> staging(kCapacity + 16);
  FifoEnd sender{
      .memory = shared->fifo, .staging = staging.data(), .slots = kSlots, .slot_stride = P::slot_stride(kCapacity)};
  FifoEnd receiver = sender;
  EXPECT_TRUE(P::poll(receiver, 8, 7) == Arrival::none);
  P::send(sender, 8, 7);
  EXPECT_TRUE(P::poll(receiver, kCapacity, 7 + kWrap) == Arrival::foreign);
  EXPECT_TRUE(P::poll(receiver, 8, 7) == Arrival::ready);
}

TEST(Fifo, AnotherCallsMessageIsSeenEvenIfItIsShorter) {
  expect_foreign_stamp_seen<Simple<RealMemory>>();
  expect_foreign_stamp_seen<LL<RealMemory>>();
  expect_foreign_stamp_seen<LL128<RealMemory>>();
}

}  // namespace
}  // namespace interlock::protocol
