#include "compute/reduce.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "compute/targets.hpp"
#include "interlock/error.hpp"
#include "reduce_reference.hpp"

namespace interlock::compute {
namespace {

using Bytes = std::vector<std::byte>;

std::vector<Target> every_target() {
  std::vector<Target> targets = simd_targets();
  targets.push_back(portable_target());
  return targets;
}

template <class Visit>
void for_each_reduction(Visit visit) {
  for (int t = 0; t <= static_cast<int>(DataType::float64); ++t) {
    for (int o = 0; o <= static_cast<int>(ReduceOp::bit_xor); ++o) {
      const auto type = static_cast<DataType>(t);
      const auto op = static_cast<ReduceOp>(o);
      if (op == ReduceOp::avg || (is_floating(type) && is_bitwise(op))) continue;
      SCOPED_TRACE(::testing::Message() << name_of(type) << " " << name_of(op));
      visit(type, op);
    }
  }
}

/// Random bits, mixed with zeros, extremes, infinities, NaNs and numbers close enough for sums to round.
Bytes awkward_elements(DataType type, std::size_t count, std::mt19937_64& random) {
  const std::size_t size = size_of(type);
  const std::uint64_t sign = 1ULL << (8 * size - 1);
  const int fraction_bits = type == DataType::float16 ? 10 : size == 2 ? 7 : size == 4 ? 23 : size == 8 ? 52 : 4;
  const std::uint64_t infinity = (sign - 1) >> fraction_bits << fraction_bits;
  const std::uint64_t special[] = {0, 0, 1, infinity, infinity - 1, infinity + 1, sign - 1};
  Bytes bytes(count * size);
  for (std::size_t i = 0; i < count; ++i) {
    std::uint64_t bits = random();
    const int kind = random() % 4;
    if (kind == 0) bits = (bits & sign) | special[random() % std::size(special)];
    if (kind >= 2) bits = (bits & sign) | (sign / 2 + bits % (4ULL << fraction_bits));
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

Bytes expected_result(DataType type, ReduceOp op, const std::vector<Bytes>& sources, int divisor) {
  const std::size_t size = size_of(type);
  Bytes result(sources[0].size());
  std::vector<std::uint64_t> elements(sources.size());
  for (std::size_t at = 0; at < result.size(); at += size) {
    for (std::size_t i = 0; i < sources.size(); ++i) std::memcpy(&elements[i], &sources[i][at], size);
    const std::uint64_t bits = reference::fold(type, op, elements, divisor);
    std::memcpy(&result[at], &bits, size);
  }
  return result;
}

struct Layout {
  int destination_count = 1;
  int divisor = 1;
  unsigned streamed = 0;
  bool in_place = false;
  std::size_t first_shift = 0;  ///< The first operand's distance from a cache line.
  std::size_t shift_step = 0;   ///< How much further each next operand lies.
};

/// Compares the whole arena afterwards, so a stray store shows too.
bool gives(ReduceFunction function, const std::vector<Bytes>& inputs, const Layout& layout, const Bytes& expected) {
  const std::size_t stride = (expected.size() / 64 + 3) * 64;
  Bytes arena((inputs.size() + layout.destination_count + 1) * stride, std::byte{0xA5});
  const std::size_t start = 64 + -reinterpret_cast<std::uintptr_t>(arena.data()) % 64;
  const auto place = [&](std::size_t i) {
    return arena.data() + start + i * stride + (layout.first_shift + i * layout.shift_step) % 64;
  };
  std::vector<const std::byte*> sources;
  std::vector<std::byte*> destinations;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    sources.push_back(place(i));
    std::copy(inputs[i].begin(), inputs[i].end(), place(i));
  }
  destinations.reserve(layout.destination_count);
  for (int i = 0; i < layout.destination_count; ++i) destinations.push_back(place(inputs.size() + i - layout.in_place));
  Bytes wanted = arena;
  for (std::byte* to : destinations) std::copy(expected.begin(), expected.end(), &wanted[to - arena.data()]);
  function({sources.data(), destinations.data(), static_cast<int>(sources.size()), layout.destination_count,
            expected.size(), layout.divisor, layout.streamed});
  return std::memcmp(arena.data(), wanted.data(), arena.size()) == 0;
}

void expect_on_every_target(DataType type, ReduceOp op, std::vector<Bytes> sources, const Layout& layout) {
  const Bytes expected = expected_result(type, op, sources, layout.divisor);
  for (const Target& target : every_target()) {
    ASSERT_TRUE(gives(target.find(type, op), sources, layout, expected))
        << target.name << ": " << expected.size() << " bytes, " << sources.size() << " sources";
    if (sources.size() > 1) std::swap(sources[0], sources[1]);
    ASSERT_TRUE(gives(target.find(type, op), sources, layout, expected)) << target.name << ", swapped";
  }
}

TEST(Reduce, EveryTargetMatchesTheReferenceAtAnySizeAndAlignment) {
  std::mt19937_64 random(1);
  for_each_reduction([&](DataType type, ReduceOp op) {
    for (std::size_t round = 0; round < 110 && !HasFailure(); ++round) {
      const std::size_t count = round < 70 ? round : random() % (round < 85 ? 2048 : 6000) / size_of(type);
      std::vector<Bytes> sources(1 + random() % 4);
      for (Bytes& source : sources) source = awkward_elements(type, count, random);
      Layout layout;
      layout.destination_count = 1 + random() % 3;
      layout.divisor = random() % 3 == 0 ? 1 + random() % 300 : 1;
      layout.streamed = random() % 16;
      layout.in_place = random() % 2 == 0;
      layout.first_shift = random() % 2 == 0 ? random() % 64 : random() % 8 * 8;
      layout.shift_step = random() % 2 == 0 ? random() % 64 : 0;
      expect_on_every_target(type, op, sources, layout);
    }
  });
}

TEST(Reduce, RoundsEveryHalfValueToNearestEven) {
  std::mt19937_64 random(2);
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    Bytes all(2 << 16);
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<std::byte>(i / 2 >> (i % 2 * 8));
    expect_on_every_target(type, ReduceOp::sum, {all}, {.divisor = 2});
    expect_on_every_target(type, ReduceOp::sum, {all, awkward_elements(type, 1 << 16, random)}, {});
    expect_on_every_target(type, ReduceOp::prod, {all, awkward_elements(type, 1 << 16, random)}, {});
  }
}

TEST(Reduce, HalvesAreRoundedOnceForAllSources) {
  // 256 + 1 is a tie in bfloat16 and would fall back to 256 each time.
  const std::uint16_t big = 0x4380, one = 0x3F80;
  std::uint16_t result = 0;
  const auto bytes_of = [](const std::uint16_t& value) { return reinterpret_cast<const std::byte*>(&value); };
  const std::byte* sources[] = {bytes_of(big), bytes_of(one), bytes_of(one)};
  auto* destination = reinterpret_cast<std::byte*>(&result);
  reduce_function(DataType::bfloat16, ReduceOp::avg)({sources, &destination, 3, 1, 2});
  EXPECT_EQ(result, 0x4381);
}

TEST(Reduce, ReadsNothingOutsideItsOperands) {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  auto* pages = static_cast<std::byte*>(mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
  for (const Target& target : every_target()) {
    for (std::size_t bytes = 1; bytes <= page / 2; ++bytes) {
      std::memset(pages + page, 1, page);
      std::byte* const ends[] = {pages + page, pages + 2 * page - bytes};
      target.find(DataType::uint8, ReduceOp::sum)({ends, ends, 2, 2, bytes, 1, 2});
      ASSERT_EQ(std::count(pages + page, pages + 2 * page, std::byte{2}), 2 * bytes) << target.name;
    }
  }
  munmap(pages, 3 * page);
}

TEST(Reduce, RefusesBitwiseOperatorsOnFloats) {
  EXPECT_THROW(reduce_function(DataType::float32, ReduceOp::bit_xor), Error);
}

#if defined(__x86_64__)
TEST(Reduce, UsesVectorsWhereTheMachineHasThem) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "this machine has no AVX2";
  ASSERT_FALSE(simd_targets().empty());
  EXPECT_EQ(reduce_function(DataType::float32, ReduceOp::sum),
            simd_targets()[0].find(DataType::float32, ReduceOp::sum));
}
#endif

}  // namespace
}  // namespace interlock::compute
