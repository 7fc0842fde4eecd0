#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "helpers/run.hpp"
#include "interlock/builder.hpp"

namespace interlock {
namespace {

using ::testing::HasSubstr;

constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();

/// Rank 0's ops are a copy, a send, a DMA, a signal, a typed sum and a matmul, in that order.
Kernel sound_kernel() {
  KernelBuilder k("sound", 2);
  k.kernel().chunk_bytes = 1;
  const CollectiveBuffers buffers = k.collective(Collective::all_gather, {.chunks = 16, .in_place = true});
  const BufferRef scratch = k.scratch("scratch", 64);
  const SemaphoreRef done = k.semaphore("done");
  auto lane = k.lane(0);
  lane.copy(buffers.input.range(0, 4), k.box(scratch.range(0, 2), {{2, 8}}));
  lane.send(1, scratch[0]);
  lane.dma(scratch[0], scratch[1].on(1), done, done);
  lane.signal(1, done);
  lane.compute({}, {scratch.range(0, 8), scratch.range(8, 8)}, scratch.range(16, 8));
  lane.compute({.function = Arithmetic::Function::matmul, .m = 1, .n = 2, .k = 1},
               {scratch.range(0, 4), scratch.range(4, 8)}, scratch.range(16, 8));
  k.lane(1).recv(0, {.store = scratch[0]});
  return k.build();
}

Op& op_at(Kernel& kernel, int index) { return kernel.lanes[0].ops[index]; }
Region& region_at(Kernel& kernel, int op, int operand) {
  return kernel.lanes[0].regions[op_at(kernel, op).first_region + operand];
}

struct Fault {
  const char* message;
  void (*make)(Kernel&);
};

const Fault kFaults[] = {
    {"0 ranks", [](Kernel& k) { k.ranks = 0; }},
    {"lane on rank 2", [](Kernel& k) { k.lanes[1].rank = 2; }},
    {"channel depth", [](Kernel& k) { k.channel_depth = 0; }},
    {"two buffers are named 'input'", [](Kernel& k) { k.buffers[2].name = "input"; }},
    {"two flags",
     [](Kernel& k) {
       k.flags = {"f", "f"};
     }},
    {"size of buffer 'scratch'", [](Kernel& k) { k.buffers[2].chunks = -1; }},
    {"2^60 bytes", [](Kernel& k) { k.chunk_bytes = k.buffers[2].chunks = kMaxChunks; }},
    {"1 sizes for 2 ranks", [](Kernel& k) { k.buffers[2].rank_chunks = {1}; }},
    {"cannot be persistent", [](Kernel& k) { k.buffers[1].lifetime = Lifetime::persistent; }},
    {"would overwrite input", [](Kernel& k) { k.buffers[1].start_value = 0; }},
    {"target of alias", [](Kernel& k) { k.buffers[0].alias->buffer = 3; }},
    {"an alias itself", [](Kernel& k) { k.buffers[0].alias->buffer = 0; }},
    {"same lifetime", [](Kernel& k) { k.buffers[0].alias->buffer = 2; }},
    {"on rank 1, 'input' lies at [17:33]", [](Kernel& k) { k.buffers[0].alias->offset = 1; }},
    {"rank stride", [](Kernel& k) { k.buffers[0].alias->rank_stride = kHuge; }},
    {"initial value", [](Kernel& k) { k.semaphores[0].initial = -1; }},
    {"spans more than",
     [](Kernel& k) {
       k.boxes[0] = {{kMaxChunks, kMaxChunks}};
     }},
    {"box's dimensions", [](Kernel& k) { k.boxes[0].resize(9); }},
    {"rows overlap", [](Kernel& k) { k.boxes[0][0].stride = 1; }},
    {"blocks of one size", [](Kernel& k) { k.collective->kind = Collective::all_reduce; }},
    {"root",
     [](Kernel& k) {
       k.collective = {Collective::gather, 2};
     }},
    {"role 'output'", [](Kernel& k) { k.collective->output = 2; }},
    {"appears twice",
     [](Kernel& k) {
       k.collective->groups = {{0}, {0}};
     }},
    {"in none of", [](Kernel& k) { k.collective->groups = {{0}}; }},
    {"as many sources", [](Kernel& k) { k.collective->kind = Collective::permute; }},
    {"lane of a dataflow fault",
     [](Kernel& k) {
       k.dataflow = {{{"race", "", "", 2, 0}}};
     }},
    {"unknown location", [](Kernel& k) { op_at(k, 0).location = 99; }},
    {"does not hold", [](Kernel& k) { op_at(k, 0).first_region = ~0U; }},
    {"kind is unknown", [](Kernel& k) { op_at(k, 0).kind = static_cast<OpKind>(77); }},
    {"box that does not exist", [](Kernel& k) { region_at(k, 0, 0).box = 1; }},
    {"beyond the limit", [](Kernel& k) { region_at(k, 0, 0).offset = kHuge; }},
    {"region of -1 chunks", [](Kernel& k) { region_at(k, 0, 0).count = -1; }},
    {"needs 5 chunks", [](Kernel& k) { region_at(k, 0, 0).count = 5; }},
    {"needs 2 chunks", [](Kernel& k) { op_at(k, 1).amount = 2; }},
    {"numbered from 0", [](Kernel& k) { op_at(k, 1).object = -1; }},
    {"one lane must own each end", [](Kernel& k) { k.lanes.push_back(k.lanes[1]); }},
    {"needs at least 1", [](Kernel& k) { op_at(k, 2).write_count = 0; }},
    {"amount -1", [](Kernel& k) { op_at(k, 3).amount = -1; }},
    {"takes at most 0", [](Kernel& k) { op_at(k, 3).read_count = 1; }},
    {"fix the chunk at one byte", [](Kernel& k) { k.chunk_bytes = 0; }},
    {"splits an element", [](Kernel& k) { region_at(k, 4, 0).count = 7; }},
    {"another kind of op", [](Kernel& k) { op_at(k, 4).object = 1; }},
    {"needs 12 chunks", [](Kernel& k) { k.arithmetic[1].n = 3; }},
};

TEST(Validate, NamesEachFault) {
  for (const Fault& fault : kFaults) {
    Kernel kernel = sound_kernel();
    fault.make(kernel);
    EXPECT_THAT(testing::error_from([&] { validate(kernel); }).what(), HasSubstr(fault.message));
  }
}

TEST(Validate, NamesAnOpsSourceLine) {
  KernelBuilder k("uneven", 1);
  const BufferRef scratch = k.scratch("scratch", 4);
  const int line = __LINE__ + 1;
  k.lane(0).copy(scratch[0], scratch.range(1, 2));
  EXPECT_THAT(testing::error_from([&] { k.build(); }).what(), HasSubstr("validate_test.cpp:" + std::to_string(line)));
}

TEST(Validate, LeavesBoundsToTheProver) {
  Kernel kernel = sound_kernel();
  region_at(kernel, 0, 0).offset = -5;
  op_at(kernel, 3).peer = 9;
  EXPECT_NO_THROW(validate(kernel));
}

TEST(Validate, ChecksWhatAProgramsKernelsShare) {
  Program program{sound_kernel(), sound_kernel()};
  EXPECT_NO_THROW(validate(program));
  program[1].semaphores[0].initial = 1;
  EXPECT_THAT(testing::error_from([&] { validate(program); }).what(), HasSubstr("shares semaphore 'done'"));
  program[1] = KernelBuilder("wider", 3).build();
  EXPECT_THAT(testing::error_from([&] { validate(program); }).what(), HasSubstr("3 ranks"));
  EXPECT_THAT(testing::error_from([] { validate(Program()); }).what(), HasSubstr("at least one"));
}

}  // namespace
}  // namespace interlock
