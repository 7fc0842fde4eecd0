#include <set>
#include <stdexcept>
#include <thread>

#include "expect.hpp"
#include "interlock/algorithms.hpp"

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

TEST(DmaBuiltins, LoseTheirProofWithAnyOneOp) {
  for (const char* name : {"dma_ring_all_reduce", "dma_all_to_all"}) {
    const Kernel whole = find_algorithm(name).build({.ranks = 5});
    for (int at = 0; at < std::ssize(whole.lanes[2].ops); ++at) {
      Kernel mutant = whole;
      mutant.lanes[2].ops.erase(mutant.lanes[2].ops.begin() + at);
      EXPECT_EQ(prove(mutant).verdict, Verdict::defect) << name << " " << at;
    }
  }
}

TEST(LargeKernels, GetTheSameReportOnAnyNumberOfThreads) {
  Kernel kernel = find_algorithm("dma_ring_all_reduce").build({.ranks = 48});
  kernel.lanes[7].ops.erase(kernel.lanes[7].ops.begin() + 60);
  const Report alone = prove(kernel, {.threads = 1});
  EXPECT_EQ(outcome(alone), "race leftover");
  EXPECT_EQ(to_json(prove(kernel, {.threads = 4})), to_json(alone));
}

TEST(LargeKernels, ReportProgressOnTheCallersThreadAndCanBeCancelled) {
  const Kernel kernel = find_algorithm("dma_ring_all_reduce").build({.ranks = 48});
  std::set<std::thread::id> threads;
  ProveOptions options{.threads = 4, .progress = [&](const Progress&) { threads.insert(std::this_thread::get_id()); }};
  EXPECT_EQ(prove(kernel, options).verdict, Verdict::proved);
  EXPECT_EQ(threads, std::set{std::this_thread::get_id()});
  options.progress = [](const Progress& progress) {
    if (progress.phase == "races") throw std::range_error("cancelled");
  };
  EXPECT_THROW(prove(kernel, options), std::range_error);
}

TEST(SmallKernels, ReportNoProgress) {
  const ProveOptions options{.progress = [](const Progress&) { ADD_FAILURE(); }};
  EXPECT_EQ(prove(find_algorithm("dma_ring_all_reduce").build({.ranks = 8}), options).verdict, Verdict::proved);
}

TEST(LargeKernels, GroupTheirRacesByLine) {
  constexpr int ranks = 150;
  KernelBuilder k("races", ranks);
  const BufferRef inbox = k.scratch("inbox", ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    auto lane = k.lane(rank);
    for (int peer = 0; peer < ranks; ++peer) lane.touch({}, {inbox[rank].on(peer)});
    lane.touch({inbox.all()}, {});
  }
  const Report report = prove(k.build());
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_GT(report.findings[0].occurrences, 100);
}

}  // namespace
}  // namespace interlock
