// How the ranks of a job find each other.
#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "interlock/export.h"

namespace interlock {

/// Where a job's ranks meet, and the secret that admits them. One process makes it and hands it to all ranks by its
/// own means; that process must live until they have joined. It serves one communicator.
struct UniqueId {
  std::array<std::byte, 256> bytes{};

  /// For ranks on any hosts. Listens on TCP until they have joined.
  INTERLOCK_API static UniqueId create();
  /// For ranks on this host. Opens no TCP port and starts no thread, so it may come before fork().
  INTERLOCK_API static UniqueId create_local();
};

/// Puts each rank's `bytes` bytes at `mine` into `all`, in rank order. It reports a failure by throwing.
using AllGather = std::function<void(const void* mine, void* all, std::size_t bytes)>;

/// Whether a launcher's variables, or RANK and WORLD_SIZE, describe a job.
INTERLOCK_API bool environment_describes_job();

}  // namespace interlock
