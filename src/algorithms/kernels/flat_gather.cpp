#include "algorithms/patterns.hpp"
#include "interlock/algorithms.hpp"
#include "interlock/builder.hpp"

namespace interlock::builtin {
namespace {

Kernel build_flat_gather(const Layout& layout) {
  const int n = layout.ranks, root = layout.root;
  KernelBuilder k("flat_gather", n);
  const auto [in, out] = k.collective(Collective::gather, {.root = root, .in_place = layout.in_place});
  for (int r = 0; r < n; ++r) {
    auto lane = k.lane(r);
    if (r == root) {
      lane.copy(in[0], out[r]);
      for (const int peer : ranks_after(r, n)) lane.recv(peer, {.store = out[peer]});
    } else {
      lane.send(root, in[0]);
    }
  }
  return k.build();
}

}  // namespace

Algorithm flat_gather() {
  return {"flat_gather", "Every rank sends its block straight to the root", Collective::gather, build_flat_gather};
}

}  // namespace interlock::builtin
