#include "interlock/kernel.hpp"
#include "support/error.hpp"

namespace interlock {

void validate(const Kernel& kernel) {
  if (kernel.ranks < 1 || kernel.ranks > kMaxRanks) {
    reject("kernel '{}': {} ranks is not from 1 to {}", kernel.name, kernel.ranks, kMaxRanks);
  }
  if (kernel.op_count() > kMaxOps) reject("kernel '{}' has more than the limit of {} ops", kernel.name, kMaxOps);
  for (const Lane& lane : kernel.lanes) {
    if (lane.rank < 0 || lane.rank >= kernel.ranks) {
      reject("kernel '{}' has {} ranks but a lane on rank {}", kernel.name, kernel.ranks, lane.rank);
    }
  }
}

}  // namespace interlock
