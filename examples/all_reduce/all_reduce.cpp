// Three ways to make a call. Start it with torchrun --no-python, mpirun or srun.
#include <algorithm>
#include <cstdio>
#include <interlock/communicator.hpp>
#include <vector>

using namespace interlock;

int main() try {
  Communicator communicator = Communicator::from_environment();
  std::vector<float> values(1000, 1);
  communicator.all_reduce(values.data(), values.data(), values.size(), DataType::float32);

  std::vector<float> all(values.size() * communicator.size());
  const Request request =
      communicator.start({Collective::all_gather, values.data(), all.data(), values.size(), DataType::float32});
  request.wait();

  const SharedBuffer buffer = communicator.allocate(1000 * sizeof(float));
  auto* shared = static_cast<float*>(buffer.data());
  std::fill_n(shared, 1000, 1);
  const Plan plan = communicator.plan({.collective = Collective::all_reduce,
                                       .input = shared,
                                       .output = shared,
                                       .count = 1000,
                                       .type = DataType::float32,
                                       .buffers = Buffers::shared});
  for (int step = 0; step < 3; ++step) plan.run();

  std::printf("rank %d: sum %g, gathered %g, planned %g\n", communicator.rank(), values[0], all.back(), shared[0]);
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
