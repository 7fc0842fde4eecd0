#include "algorithms/patterns.hpp"
#include "interlock/algorithms.hpp"
#include "interlock/builder.hpp"

namespace interlock::builtin {
namespace {

Kernel build_direct_gather(const Layout& layout) {
  const int n = layout.ranks, root = layout.root;
  KernelBuilder k("direct_gather", n);
  const auto [in, out] = k.collective(Collective::gather, {.root = root, .in_place = layout.in_place});
  for (int r = 0; r < n; ++r) {
    auto lane = k.lane(r);
    if (r == root) {
      for (const int peer : ranks_after(r, n)) lane.notify(peer);
      lane.copy(in[0], out[r]);
      for (const int peer : ranks_after(r, n)) lane.recv(peer, {});
    } else {
      lane.recv(root, {});
      lane.copy(in[0], out[r].on(root));
      lane.notify(root);
    }
  }
  return k.build();
}

}  // namespace

Algorithm direct_gather() {
  return {"direct_gather", "Each rank copies its block into the root's output; shared buffers", Collective::gather,
          build_direct_gather, true};
}

}  // namespace interlock::builtin
