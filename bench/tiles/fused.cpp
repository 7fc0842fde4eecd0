// Fused matmul + all-reduce against one after the other, with the depth chosen so that the two take about as long.
#include <cmath>

#include "contest.hpp"
#include "interlock/tile_builtins.hpp"
#include "interlock/tile_runner.hpp"
#include "support/error.hpp"

namespace interlock::bench {
namespace {

constexpr std::int64_t kResultSide = 2048, kDeepest = 4096;
constexpr int kFusedRounds = 9;

// The slowest rank's time.
std::function<double()> together(Communicator& communicator, const std::function<void()>& call) {
  return [&communicator, call] {
    communicator.barrier();
    double seconds = seconds_of(call);
    communicator.all_reduce(&seconds, &seconds, 1, DataType::float64, ReduceOp::max);
    return seconds;
  };
}

}  // namespace

void measure_fused() {
  Communicator communicator = Communicator::from_environment();
  const std::vector<float> a = small_numbers(kResultSide * kDeepest, communicator.rank());
  const std::vector<float> b = small_numbers(kResultSide * kDeepest, 100 + communicator.rank());
  std::vector<float> expected(kResultSide * kResultSide), out(expected.size());
  tile::Runner matmul(tile::builtin_program("matmul"));
  tile::Runner fused(tile::builtin_program("matmul_all_reduce"), communicator);
  std::int64_t depth = 1024;
  const auto run = [&](tile::Runner& runner, std::vector<float>& result) {
    runner.run({{a.data(), {kResultSide, depth}},
                {b.data(), {depth, kResultSide}},
                {result.data(), {kResultSide, kResultSide}}},
               1);
  };
  const auto reduce = [&](std::vector<float>& data) {
    communicator.all_reduce(data.data(), data.data(), data.size(), DataType::float32);
  };
  const auto compute = together(communicator, [&] { run(matmul, out); });
  const auto transfer = together(communicator, [&] { reduce(out); });

  const std::vector<double> first = interleaved_medians({compute, transfer}, 3);
  depth = std::clamp<std::int64_t>(std::lround(depth * first[1] / first[0] / 64) * 64, 64, kDeepest);
  const auto in_turn = together(communicator, [&] {
    run(matmul, expected);
    reduce(expected);
  });
  const auto at_once = together(communicator, [&] { run(fused, out); });
  const std::vector<double> t = interleaved_medians({compute, transfer, in_turn, at_once}, kFusedRounds);
  at_once();
  if (out != expected) fail(ErrorCode::internal, "the fused result differs");
  if (communicator.rank() != 0) return;
  fmt::print("{0} x {1} x {0} float32 matmul + all-reduce on {2} ranks, median of {3} interleaved rounds\n",
             kResultSide, depth, communicator.size(), kFusedRounds);
  fmt::print("  matmul {:.1f} ms, all-reduce {:.1f} ms, one after the other {:.1f} ms\n", 1e3 * t[0], 1e3 * t[1],
             1e3 * t[2]);
  fmt::print("  fused {:.1f} ms: {:.2f}x faster (target 1.4x)\n", 1e3 * t[3], t[2] / t[3]);
}

}  // namespace interlock::bench
