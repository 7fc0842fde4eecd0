#include "runtime/waiter.hpp"

#include <sched.h>

#include <algorithm>

#include "protocol/doorbell.hpp"

namespace interlock::runtime {
namespace {

constexpr std::int64_t kSpinNs = 20'000;
constexpr std::int64_t kYieldNs = 1'000'000;
/// A yield this long gave a whole time slice away, where a sleeper would have been run as soon as it was woken.
constexpr std::int64_t kCostlyYieldNs = 1'000'000;
constexpr std::int64_t kShunYieldNs = 50'000'000;
constexpr std::int64_t kInspectEveryNs = 20'000'000;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void Waiter::pause_slowly() {
  const std::int64_t now_ns = trace::now();
  if (looks_ == quick_looks_) {
    task_.wake_peers();
    stalled_ns_ = inspected_ns_ = now_ns;
    if (called_back_ns_ == 0) called_back_ns_ = now_ns;
    verdict_.reset();
  }
  if (fabric_.monitor.failed()) throw fabric_.monitor.failure();
  if (verdict_) throw fabric_.monitor.fail(*verdict_);
  if (fabric_.topology.cpus == Cpus::enough && now_ns - stalled_ns_ < kSpinNs) return relax_cpu();
  if (!armed_) look_for_trouble(now_ns);
  if (verdict_ || (!armed_ && yield(now_ns))) return;
  sleep();
}

void Waiter::look_for_trouble(std::int64_t now_ns) {
  const CommunicatorOptions& options = fabric_.options;
  if (thread_ == Thread::caller && options.while_waiting &&
      std::chrono::nanoseconds(now_ns - called_back_ns_) >= options.while_waiting_period) {
    called_back_ns_ = now_ns;
    options.while_waiting();
  }
  if (now_ns - inspected_ns_ < kInspectEveryNs) return;
  inspected_ns_ = now_ns;
  Stall stall{.waited = std::chrono::nanoseconds(now_ns - stalled_ns_)};
  task_.describe(stall);
  verdict_ = fabric_.monitor.inspect(stall);
}

bool Waiter::yield(std::int64_t now_ns) {
  if (fabric_.topology.cpus == Cpus::rationed || now_ns - stalled_ns_ >= kYieldNs ||
      now_ns < fabric_.no_yield_until_ns.load(std::memory_order_relaxed)) {
    return false;
  }
  ::sched_yield();
  if (const std::int64_t after_ns = trace::now(); after_ns - now_ns > kCostlyYieldNs) {
    fabric_.no_yield_until_ns.store(after_ns + kShunYieldNs, std::memory_order_relaxed);
  }
  return true;
}

void Waiter::sleep() {
  using Bell = protocol::Doorbell<protocol::RealMemory>;
  std::uint32_t& bell = fabric_.doorbell(fabric_.topology.rank);
  armed_ = !armed_;
  if (armed_) {
    // The task gets one more look before the sleep itself.
    ticket_ = Bell::arm(bell);
    if (network_ != nullptr) network_->rest();
    return;
  }
  std::chrono::microseconds limit(kInspectEveryNs / 1000);
  if (thread_ == Thread::caller && fabric_.options.while_waiting) {
    limit = std::min(limit, fabric_.options.while_waiting_period);
  }
  Bell::sleep(bell, ticket_, limit);
}

}  // namespace interlock::runtime
