#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace interlock::bench {

inline double seconds_of(const std::function<void()>& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Runs the contenders in turn, round after round, and returns each one's median. Each returns its own time.
inline std::vector<double> interleaved_medians(const std::vector<std::function<double()>>& contenders, int rounds) {
  std::vector<std::vector<double>> times(contenders.size());
  for (const auto& contender : contenders) contender();
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
      const std::size_t index = (round + turn) % contenders.size();
      times[index].push_back(contenders[index]());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& list : times) {
    std::sort(list.begin(), list.end());
    medians.push_back(list[list.size() / 2]);
  }
  return medians;
}

/// Small whole numbers, whose sums are exact in any order, so that results can be compared bit for bit.
inline std::vector<float> small_numbers(std::size_t count, unsigned seed) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>((seed = seed * 1664525 + 1013904223) >> 29) - 3;
  return values;
}

void measure_matmul();
void measure_fused();
void measure_tracing();

}  // namespace interlock::bench
