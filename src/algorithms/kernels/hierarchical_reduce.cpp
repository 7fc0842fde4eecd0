#include "algorithms/host_ring.hpp"

namespace interlock::builtin {
namespace {

Kernel build_hierarchical_reduce(const Layout& layout) {
  KernelBuilder k("hierarchical_reduce", layout.ranks);
  const auto [in, out] = k.collective(Collective::reduce, {.root = layout.root, .in_place = layout.in_place});
  HostRing(k, layout).sum({{layout.root, in[0], out[0]}});
  return k.build();
}

}  // namespace

Algorithm hierarchical_reduce() {
  return {"hierarchical_reduce", "Sums within each host, then along a chain of hosts to the root", Collective::reduce,
          build_hierarchical_reduce};
}

}  // namespace interlock::builtin
