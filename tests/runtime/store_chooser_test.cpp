#include "runtime/store_chooser.hpp"

#include <gtest/gtest.h>

namespace interlock::runtime {
namespace {

/// How many of 1,000 messages of 1,000 bytes are streamed, at these costs.
int streamed_of_1000(StoreChooser& chooser, std::int64_t plain_ns, std::int64_t streamed_ns) {
  int streamed = 0;
  for (int message = 0; message < 1000; ++message) {
    streamed += chooser.streams() ? 1 : 0;
    chooser.sent(1000, chooser.streams() ? streamed_ns : plain_ns);
  }
  return streamed;
}

TEST(StoreChooser, FollowsTheDistanceBetweenCores) {
  StoreChooser chooser;
  EXPECT_LT(streamed_of_1000(chooser, 130, 40), 20);
  EXPECT_GT(streamed_of_1000(chooser, 550, 40), 850);
  EXPECT_LT(streamed_of_1000(chooser, 130, 40), 150);
}

}  // namespace
}  // namespace interlock::runtime
