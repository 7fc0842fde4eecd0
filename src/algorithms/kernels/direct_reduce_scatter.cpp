#include "algorithms/patterns.hpp"
#include "interlock/algorithms.hpp"
#include "interlock/builder.hpp"

namespace interlock::builtin {
namespace {

Kernel build_direct_reduce_scatter(const Layout& layout) {
  const int n = layout.ranks;
  KernelBuilder k("direct_reduce_scatter", n);
  const auto [in, out] = k.collective(Collective::reduce_scatter, {.in_place = layout.in_place});
  for (int r = 0; r < n; ++r) {
    auto lane = k.lane(r);
    meet_every_rank(lane, n);
    lane.reduce(on_every_rank(in[r], n), {out[0]});
    meet_every_rank(lane, n);
  }
  return k.build();
}

}  // namespace

Algorithm direct_reduce_scatter() {
  return {"direct_reduce_scatter", "Each rank sums its block of all inputs; shared buffers", Collective::reduce_scatter,
          build_direct_reduce_scatter, true};
}

}  // namespace interlock::builtin
