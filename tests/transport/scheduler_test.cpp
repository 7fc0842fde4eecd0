#include "interlock/scheduler.hpp"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <limits>
#include <set>
#include <thread>

#include "helpers/run.hpp"

namespace interlock {
namespace {

using Stripes = std::vector<Stripe>;

Stripes stripes_of(const Schedule& schedule) { return {schedule.begin(), schedule.end()}; }

Stripes cut(std::size_t bytes, int rails, std::size_t alignment) {
  return stripes_of(Scheduler({StripePolicy::threshold, 0, alignment}).schedule(bytes, rails));
}

// The expected values are those of aws-ofi-nccl's 2023 scheduler.
TEST(Scheduler, ThresholdPolicyGivesTheKnownStripes) {
  EXPECT_EQ(cut(1, 0, 1), Stripes{});
  EXPECT_EQ(cut(0, 1, 1), Stripes{});
  EXPECT_EQ(cut(0, 3, 1), Stripes{});
  for (const std::size_t bytes : {1, 2, 3}) EXPECT_EQ(cut(bytes, 1, 2), (Stripes{{0, 0, bytes}}));
  EXPECT_EQ(cut(11, 3, 3), (Stripes{{0, 0, 6}, {1, 6, 5}}));
  EXPECT_EQ(cut(12, 3, 3), (Stripes{{0, 0, 6}, {1, 6, 6}}));
  EXPECT_EQ(cut(13, 3, 3), (Stripes{{0, 0, 6}, {1, 6, 6}, {2, 12, 1}}));

  Scheduler scheduler({StripePolicy::threshold});
  EXPECT_EQ(stripes_of(scheduler.schedule(8193, 2)), (Stripes{{0, 0, 4224}, {1, 4224, 3969}}));
  for (const int rail : {0, 1, 0}) EXPECT_EQ(stripes_of(scheduler.schedule(8192, 2)), (Stripes{{rail, 0, 8192}}));
}

TEST(Scheduler, StripesCoverAnyMessageOnceAndAligned) {
  ::setenv("RC_PARAMS", "seed=1 max_success=3000", 0);
  EXPECT_TRUE(rc::check([] {
    const auto up_to_bits = [](int bits) {
      return *rc::gen::inRange<std::size_t>(0, std::size_t{1} << *rc::gen::inRange(1, bits));
    };
    const SchedulerOptions options{*rc::gen::element(StripePolicy::balanced, StripePolicy::threshold), up_to_bits(16),
                                   1 + up_to_bits(10), up_to_bits(16)};
    std::vector<RailLoad> rails(*rc::gen::inRange(1, kMaxRails + 3));
    for (RailLoad& rail : rails) {
      using Limits = std::numeric_limits<double>;
      rail = {*rc::gen::element(0.0, -1.0, 1e-9, 3e7, 1e8, 1.2e8, 5e10, Limits::infinity(), Limits::quiet_NaN()),
              up_to_bits(30)};
    }
    Scheduler scheduler(options);
    for (int message = 0; message < 4; ++message) {
      const std::size_t bytes = up_to_bits(42);
      const Schedule schedule = scheduler.schedule(bytes, rails);
      std::size_t covered = 0;
      std::set<int> used;
      for (const Stripe& stripe : schedule) {
        RC_ASSERT(stripe.offset == covered && stripe.bytes > 0 && stripe.offset % options.alignment_bytes == 0);
        RC_ASSERT(stripe.rail >= 0 && stripe.rail < std::min<int>(rails.size(), kMaxRails) &&
                  used.insert(stripe.rail).second);
        RC_ASSERT(schedule.count == 1 || options.policy == StripePolicy::threshold ||
                  stripe.bytes >= options.min_stripe_bytes);
        covered += stripe.bytes;
      }
      RC_ASSERT(covered == bytes);
      RC_ASSERT(bytes > options.threshold_bytes || schedule.count <= 1);
    }
  }));
}

TEST(Scheduler, SharesFollowRateAndBacklog) {
  const RailLoad unequal[] = {{3e8}, {1e8}};
  EXPECT_EQ(stripes_of(Scheduler().schedule(1 << 20, unequal)), (Stripes{{0, 0, 3 << 18}, {1, 3 << 18, 1 << 18}}));
  const RailLoad behind[] = {{1e8, 1 << 19}, {1e8}, {1e8, 1 << 22}};
  EXPECT_EQ(stripes_of(Scheduler().schedule(1 << 20, behind)), (Stripes{{0, 0, 1 << 18}, {1, 1 << 18, 3 << 18}}));
  EXPECT_EQ(Scheduler().schedule(20'000, 4).count, 2);
}

TEST(Scheduler, ControlTrafficTakesNoTurn) {
  Scheduler scheduler;
  for (int message = 0; message < 8; ++message) {
    EXPECT_EQ(scheduler.schedule(8, 2).stripes[0].rail, 0);
    EXPECT_EQ(scheduler.schedule(message < 4 ? 4096 : 1 << 20, 2).stripes[0].rail, message % 2);
  }
  const RailLoad busy[] = {{1e8, 5000}, {1e8, 100}};
  EXPECT_EQ(scheduler.schedule(8, busy).stripes[0].rail, 1);
}

TEST(Scheduler, ThreadsShareTheRotation) {
  Scheduler scheduler({StripePolicy::threshold});
  std::atomic<int> turns[3] = {};
  const auto send_many = [&] {
    for (int i = 0; i < 30'000; ++i) ++turns[scheduler.schedule(100, 3).stripes[0].rail];
  };
  std::thread other(send_many);
  send_many();
  other.join();
  for (const std::atomic<int>& count : turns) EXPECT_EQ(count, 20'000);
}

TEST(Scheduler, RefusesNoAlignment) {
  EXPECT_EQ(testing::error_from([] { const Scheduler scheduler({.alignment_bytes = 0}); }).code(),
            ErrorCode::invalid_argument);
}

}  // namespace
}  // namespace interlock
