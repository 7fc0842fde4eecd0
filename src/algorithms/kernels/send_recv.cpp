#include <vector>

#include "interlock/algorithms.hpp"
#include "interlock/builder.hpp"

namespace interlock::builtin {
namespace {

Kernel build_send_recv(const Layout& layout) {
  const int n = layout.ranks;
  KernelBuilder k("send_recv", n);
  const auto [in, out] = k.collective(Collective::permute, {.in_place = layout.in_place});
  std::vector<int> sources(n, -1);
  sources[k.wrap(1)] = 0;
  k.kernel().collective =
      CollectiveSpec{.kind = Collective::permute, .input = in.index, .output = out.index, .sources = sources};
  for (int r = 0; r < n; ++r) {
    auto lane = k.lane(r);
    if (n == 1) {
      lane.copy(in[0], out[0]);
    } else if (r == 0) {
      lane.send(1, in[0]);
    } else if (r == 1) {
      lane.recv(0, {.store = out[0]});
    }
  }
  return k.build();
}

}  // namespace

Algorithm send_recv() {
  return {"send_recv", "Sends rank 0's input to rank 1's output", Collective::permute, build_send_recv};
}

}  // namespace interlock::builtin
