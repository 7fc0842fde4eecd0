#include <gtest/gtest.h>

#include "interlock/algorithms.hpp"
#include "interlock/report.hpp"

namespace interlock {
namespace {

TEST(DmaBuiltins, AreProvedForAnyNumberOfLaunches) {
  for (const char* name : {"dma_ring_all_reduce", "dma_all_to_all", "ring_all_reduce"}) {
    for (const int ranks : {1, 2, 3, 4, 5, 8, 17}) {
      for (const bool in_place : {false, true}) {
        const Report report =
            prove(find_algorithm(name).build({.ranks = ranks, .in_place = in_place}), {.strict = true});
        EXPECT_EQ(report.verdict, Verdict::proved) << to_text(report);
        EXPECT_TRUE(report.covers_any_launches) << to_text(report);
        EXPECT_TRUE(report.values_checked);
      }
    }
  }
}

}  // namespace
}  // namespace interlock
