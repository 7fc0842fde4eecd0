#include <limits>
#include <random>
#include <type_traits>

#include "expect.hpp"
#include "interlock/error.hpp"
#include "oracle/random_programs.hpp"

namespace interlock {
namespace {

/// Sets one number somewhere in a kernel to a small or an extreme value.
void corrupt(Kernel& kernel, std::mt19937& random) {
  constexpr std::int64_t values[] = {0,
                                     1,
                                     2,
                                     3,
                                     7,
                                     -1,
                                     -2,
                                     kNoRank,
                                     65535,
                                     kMaxChunks / 4,
                                     kMaxChunks,
                                     kMaxChunks + 1,
                                     std::numeric_limits<std::int64_t>::min(),
                                     std::numeric_limits<std::int64_t>::max()};
  auto chosen = static_cast<int>(random() % 120);
  const std::int64_t value = values[random() % std::size(values)];
  const auto offer = [&](auto&... fields) {
    ((chosen-- == 0 ? void(fields = static_cast<std::remove_reference_t<decltype(fields)>>(value)) : void()), ...);
  };
  offer(kernel.channel_depth, kernel.chunk_bytes);
  while (chosen >= 0) {
    Lane& lane = kernel.lanes[random() % kernel.lanes.size()];
    offer(lane.rank);
    if (!lane.ops.empty()) {
      Op& op = lane.ops[random() % lane.ops.size()];
      offer(op.kind, op.read_count, op.write_count, op.first_region, op.peer, op.forward_peer, op.object, op.second,
            op.amount);
    }
    if (!lane.regions.empty()) {
      Region& region = lane.regions[random() % lane.regions.size()];
      offer(region.rank, region.buffer, region.offset, region.count, region.box);
    }
    for (Buffer& buffer : kernel.buffers) {
      offer(buffer.chunks, buffer.role);
      if (buffer.alias) offer(buffer.alias->buffer, buffer.alias->offset, buffer.alias->rank_stride);
    }
    for (Semaphore& semaphore : kernel.semaphores) offer(semaphore.initial);
    if (!kernel.boxes.empty()) offer(kernel.boxes[0][0].count, kernel.boxes[0][0].stride);
    if (kernel.collective) offer(kernel.collective->kind, kernel.collective->root, kernel.collective->output);
  }
}

TEST(CorruptKernels, AreRefusedOrGetAVerdict) {
  int refused = 0, judged = 0;
  for (int seed = 0; seed < 300; ++seed) {
    const oracle::Case sound = seed % 2 == 0 ? oracle::random_case(seed) : oracle::mutated_builtin(seed);
    std::mt19937 random(seed);
    for (int attempt = 0; attempt < 40; ++attempt) {
      Program program = sound.program;
      for (int left = 1 + attempt % 3; left > 0; --left) corrupt(program[0], random);
      try {
        const Report report = prove(program, {.launches = 2});
        EXPECT_EQ(report.verdict == Verdict::undecided, !report.reason.empty()) << seed;
        EXPECT_THAT(to_text(report, {.quote_source = false}), HasSubstr(summary(report)));
        for (const Finding& finding : report.findings) timeline(program, {.witness = &finding});
        ++judged;
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::invalid_argument) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_GT(judged, 1000);
}

}  // namespace
}  // namespace interlock
