#include "interlock/algorithms.hpp"
#include "interlock/builder.hpp"

namespace interlock::builtin {
namespace {

Kernel build_dissemination_barrier(const Layout& layout) {
  const int n = layout.ranks;
  KernelBuilder k("dissemination_barrier", n);
  k.collective(Collective::barrier);
  for (int r = 0; r < n; ++r) {
    auto lane = k.lane(r);
    if (n > 1) lane.notify(k.wrap(r + 1));
    for (int distance = 1; distance < n; distance *= 2) {
      Receive receive;
      if (2 * distance < n) receive.forward = k.wrap(r + 2 * distance);
      lane.recv(k.wrap(r - distance), receive);
    }
  }
  return k.build();
}

}  // namespace

Algorithm dissemination_barrier() {
  return {"dissemination_barrier", "Tells a rank twice as far away each round", Collective::barrier,
          build_dissemination_barrier};
}

}  // namespace interlock::builtin
