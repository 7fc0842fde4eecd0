#include <fmt/core.h>

#include <string_view>

#include "contest.hpp"
#include "interlock/error.hpp"

int main(int argc, char** argv) try {
  const std::string_view mode = argc == 2 ? argv[1] : "";
  if (mode == "matmul") {
    interlock::bench::measure_matmul();
  } else if (mode == "fused") {
    interlock::bench::measure_fused();
  } else if (mode == "tracing") {
    interlock::bench::measure_tracing();
  } else {
    fmt::print(stderr, "usage: bench_tiles matmul | tracing | fused (as each rank of a job)\n");
    return 2;
  }
} catch (const interlock::Error& error) {
  fmt::print(stderr, "bench_tiles: {}\n", error.what());
  return 1;
}
