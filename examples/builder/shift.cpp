// Builds a kernel in which every rank passes its input to the next, proves it, and then shows what the prover says
// when its credit is returned too early.
#include <iostream>

#include "interlock/builder.hpp"
#include "interlock/report.hpp"

using namespace interlock;

Kernel shift(int ranks, bool early_credit) {
  KernelBuilder k("shift", ranks);
  const auto [input, output] = k.collective(Collective::permute);
  const BufferRef inbox = k.scratch("inbox", 1);
  const SemaphoreRef sent = k.semaphore("sent");
  const SemaphoreRef arrived = k.semaphore("arrived");
  const SemaphoreRef credit = k.semaphore("credit", 1);  // The next rank's inbox starts free.
  for (int rank = 0; rank < ranks; ++rank) {
    const int next = k.wrap(rank + 1), previous = k.wrap(rank - 1);
    k.kernel().collective->sources.push_back(previous);
    auto lane = k.lane(rank);
    lane.wait(credit);
    lane.dma(input[0], inbox[0].on(next), sent, arrived);
    lane.wait(arrived);
    if (early_credit) lane.signal(previous, credit);
    lane.copy(inbox[0], output[0]);
    if (!early_credit) lane.signal(previous, credit);
    lane.wait(sent);
  }
  return k.build();
}

int main() {
  const Report report = prove(shift(4, false));
  std::cout << to_text(report) << "\n";

  const Report broken = prove(shift(2, true));
  std::cout << to_text(broken);
  return report.verdict == Verdict::proved && broken.verdict == Verdict::defect ? 0 : 1;
}
