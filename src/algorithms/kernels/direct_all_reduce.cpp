#include "algorithms/patterns.hpp"
#include "interlock/algorithms.hpp"
#include "interlock/builder.hpp"

namespace interlock::builtin {
namespace {

Kernel build_direct_all_reduce(const Layout& layout) {
  const int n = layout.ranks;
  KernelBuilder k("direct_all_reduce", n);
  const auto [in, out] = k.collective(Collective::all_reduce, {.chunks = n, .in_place = layout.in_place});
  for (int r = 0; r < n; ++r) {
    auto lane = k.lane(r);
    meet_every_rank(lane, n);
    lane.reduce(on_every_rank(in[r], n), on_every_rank(out[r], n));
    meet_every_rank(lane, n);
  }
  return k.build();
}

}  // namespace

Algorithm direct_all_reduce() {
  return {"direct_all_reduce", "Each rank sums its share of all inputs into all outputs; shared buffers",
          Collective::all_reduce, build_direct_all_reduce, true};
}

}  // namespace interlock::builtin
