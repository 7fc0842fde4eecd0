#pragma once

#include <cstdio>
#include <functional>

#include "harness.hpp"
#include "support/processes.hpp"

namespace bench {

/// Runs `body(rank)` in one bound process for each rank, as mpirun would. Returns the exit status.
inline int fork_ranks(const Arguments& arguments, const std::function<int(int)>& body) {
  const auto ends = interlock::fork_processes(arguments.ranks, [&](int rank) {
    bind_to_cpus(arguments, rank, arguments.ranks);
    return body(rank);
  });
  int status = 0;
  for (int rank = 0; rank < arguments.ranks; ++rank) {
    if (ends[rank].ok()) continue;
    std::fprintf(stderr, "rank %d %s\n", rank, ends[rank].describe().c_str());
    status = 1;
  }
  return status;
}

}  // namespace bench
