#include "algorithms/patterns.hpp"
#include "interlock/algorithms.hpp"
#include "interlock/builder.hpp"

namespace interlock::builtin {
namespace {

Kernel build_direct_scatter(const Layout& layout) {
  const int n = layout.ranks, root = layout.root;
  KernelBuilder k("direct_scatter", n);
  const auto [in, out] = k.collective(Collective::scatter, {.root = root, .in_place = layout.in_place});
  for (int r = 0; r < n; ++r) {
    auto lane = k.lane(r);
    if (r == root) {
      for (const int peer : ranks_after(r, n)) lane.notify(peer);
      lane.copy(in[r], out[0]);
      for (const int peer : ranks_after(r, n)) lane.recv(peer, {});
    } else {
      lane.recv(root, {});
      lane.copy(in[r].on(root), out[0]);
      lane.notify(root);
    }
  }
  return k.build();
}

}  // namespace

Algorithm direct_scatter() {
  return {"direct_scatter", "Each rank copies its block from the root's input; shared buffers", Collective::scatter,
          build_direct_scatter, true};
}

}  // namespace interlock::builtin
