#include "interlock/algorithms.hpp"
#include "interlock/builder.hpp"

namespace interlock::builtin {
namespace {

Kernel build_chain_broadcast(const Layout& layout) {
  const int n = layout.ranks, root = layout.root;
  KernelBuilder k("chain_broadcast", n);
  const auto [in, out] = k.collective(Collective::broadcast, {.root = root, .in_place = layout.in_place});
  for (int r = 0; r < n; ++r) {
    auto lane = k.lane(r);
    const int next = k.wrap(r + 1), previous = k.wrap(r - 1);
    if (n == 1) {
      lane.copy(in[0], out[0]);
    } else if (r == root) {
      lane.send(next, in[0], out[0]);
    } else if (next == root) {
      lane.recv(previous, {.store = out[0]});
    } else {
      lane.recv(previous, {.store = out[0], .forward = next});
    }
  }
  return k.build();
}

}  // namespace

Algorithm chain_broadcast() {
  return {"chain_broadcast", "Passes the data from each rank to the next; no rank sends twice", Collective::broadcast,
          build_chain_broadcast};
}

}  // namespace interlock::builtin
