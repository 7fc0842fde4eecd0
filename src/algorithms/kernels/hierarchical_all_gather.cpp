#include "algorithms/host_ring.hpp"

namespace interlock::builtin {
namespace {

Kernel build_hierarchical_all_gather(const Layout& layout) {
  KernelBuilder k("hierarchical_all_gather", layout.ranks);
  const auto [in, out] = k.collective(Collective::all_gather, {.in_place = layout.in_place});
  std::vector<Trip> trips(layout.ranks);
  for (int rank = 0; rank < layout.ranks; ++rank) trips[rank] = {rank, in[0], out[rank]};
  HostRing(k, layout).spread(trips);
  return k.build();
}

}  // namespace

Algorithm hierarchical_all_gather() {
  return {"hierarchical_all_gather", "Passes each block to one rank of each host, which shares it there",
          Collective::all_gather, build_hierarchical_all_gather};
}

}  // namespace interlock::builtin
