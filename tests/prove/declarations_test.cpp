// Unusual declarations, each of which could pass for a correct kernel.
#include <gmock/gmock.h>

#include "helpers/run.hpp"
#include "interlock/builder.hpp"
#include "interlock/prove.hpp"

namespace interlock {
namespace {

TEST(Declarations, AStartValueMayNotReachAnInputThroughACommonBuffer) {
  KernelBuilder k("wiped", 1);
  const auto out = k.output("out", 1);
  k.buffer({"in", Role::input, 1, Lifetime::launch, Alias{out.index}});
  k.buffer({"sum", Role::scratch, 1, Lifetime::launch, Alias{out.index}, {}, 0.0});
  EXPECT_THAT(testing::error_from([&] { k.build(); }).what(), ::testing::HasSubstr("would overwrite input 'in'"));
}

TEST(Declarations, AnInputBesideAnOutputInOneBufferIsNotInPlace) {
  KernelBuilder k("arena", 1);
  const auto arena = k.scratch("arena", 2, Lifetime::launch);
  const auto in = k.buffer({"in", Role::input, 1, Lifetime::launch, Alias{arena.index, 0}});
  const auto out = k.buffer({"out", Role::output, 1, Lifetime::launch, Alias{arena.index, 1}});
  auto lane = k.lane(0);
  lane.copy(in[0], out[0]);
  lane.touch({}, {in[0]});
  const Report report = prove(k.build());
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].kind, FindingKind::writes_input);
}

TEST(Declarations, SumsInDifferentTypesAreNoAllReduce) {
  for (const DataType second : {DataType::float32, DataType::int8}) {
    KernelBuilder k("typed", 2);
    k.kernel().chunk_bytes = 1;
    const auto buffers = k.collective(Collective::all_reduce, {.chunks = 4});
    const auto theirs = k.scratch("theirs", 4);
    for (int rank = 0; rank < 2; ++rank) {
      const DataType type = rank == 0 ? DataType::float32 : second;
      auto lane = k.lane(rank);
      lane.send(1 - rank, buffers.input.all());
      lane.recv(1 - rank, {.store = theirs.all()});
      lane.compute({Arithmetic::Function::add, type, type}, {buffers.input.all(), theirs.all()}, buffers.output.all());
    }
    EXPECT_EQ(prove(k.build()).verdict, second == DataType::float32 ? Verdict::proved : Verdict::undecided);
  }
}

TEST(Declarations, AProgramHasOneChannelDepth) {
  const Program program = {{.name = "a", .ranks = 1, .channel_depth = 1}, {.name = "b", .ranks = 1}};
  EXPECT_THAT(testing::error_from([&] { prove(program); }).what(), ::testing::HasSubstr("channel depth is 2"));
}

}  // namespace
}  // namespace interlock
