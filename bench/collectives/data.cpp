#include "data.hpp"

#include <cstdint>

namespace bench {
namespace {

constexpr std::uint32_t kPatternStep = 2654435761U;

/// Element i is `scale` times a 12-bit hash of `first + i`, plus `shift`.
struct Pattern {
  std::size_t first = 0;
  int scale = 1;
  int shift = 0;
};

BENCH_VECTORISED void fill(float* data, std::size_t count, int shift) {
  std::uint32_t hash = 0;
  for (std::size_t i = 0; i < count; ++i, hash += kPatternStep) {
    data[i] = static_cast<float>(static_cast<int>(hash >> 20) + shift);
  }
}

BENCH_VECTORISED std::size_t count_unlike(const float* data, std::size_t count, Pattern pattern) {
  auto hash = static_cast<std::uint32_t>(pattern.first * kPatternStep);
  std::uint32_t wrong = 0;
  for (std::size_t i = 0; i < count; ++i, hash += kPatternStep) {
    wrong += data[i] != static_cast<float>(static_cast<int>(hash >> 20) * pattern.scale + pattern.shift) ? 1 : 0;
  }
  return wrong;
}

int shift_of(int rank, int version) { return 17 * rank + version % 4093; }

Pattern expected_block(const Work& work, int block, int version) {
  const std::size_t first = input_has_block_per_rank(work.kind) ? work.rank * work.count : 0;
  switch (work.kind) {
    case Kind::all_reduce:
    case Kind::reduce_scatter:
    case Kind::reduce: {
      Pattern sum{first, work.ranks, 0};
      for (int rank = 0; rank < work.ranks; ++rank) sum.shift += shift_of(rank, version);
      return sum;
    }
    case Kind::send_recv: return {first, 1, shift_of((work.rank + work.ranks - 1) % work.ranks, version)};
    default: return {first, 1, shift_of(block, version)};
  }
}

bool is_all_to_all(Kind kind) { return kind == Kind::all_to_all || kind == Kind::all_to_all_v; }

}  // namespace

bool input_has_block_per_rank(Kind kind) {
  return kind == Kind::reduce_scatter || kind == Kind::scatter || is_all_to_all(kind);
}

bool output_has_block_per_rank(Kind kind) {
  return kind == Kind::all_gather || kind == Kind::gather || is_all_to_all(kind);
}

void write_input(const Work& work, int version) {
  if (work.rank != 0 && (work.kind == Kind::broadcast || work.kind == Kind::scatter)) return;
  fill(work.input, work.count * (input_has_block_per_rank(work.kind) ? work.ranks : 1), shift_of(work.rank, version));
}

std::size_t count_wrong(const Work& work, int version) {
  if (work.rank != 0 && (work.kind == Kind::reduce || work.kind == Kind::gather)) return 0;
  std::size_t wrong = 0;
  for (int block = 0; block < (output_has_block_per_rank(work.kind) ? work.ranks : 1); ++block) {
    wrong += count_unlike(work.output + block * work.count, work.count, expected_block(work, block, version));
  }
  return wrong;
}

}  // namespace bench
