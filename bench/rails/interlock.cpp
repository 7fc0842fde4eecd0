// Times all-reduces as one rank of the job that the environment describes; see ../collectives/harness.hpp.
#include <cstdio>

#include "harness.hpp"
#include "interlock/communicator.hpp"

namespace {

class AllReducer final : public bench::Contender {
 public:
  void prepare(const bench::Work& work) override { work_ = work; }
  void run() override { communicator.all_reduce(work_.input, work_.output, work_.count, interlock::DataType::float32); }
  double largest(double mine) override {
    communicator.all_reduce(&mine, &mine, 1, interlock::DataType::float64, interlock::ReduceOp::max);
    return mine;
  }

  interlock::Communicator communicator = interlock::Communicator::from_environment();

 private:
  bench::Work work_;
};

}  // namespace

int main(int argc, char** argv) try {
  const bench::Arguments arguments = bench::read_arguments(argc, argv);
  AllReducer contender;
  const int rank = contender.communicator.rank(), ranks = contender.communicator.size();
  bench::bind_to_cpus(arguments, rank, ranks);
  return bench::run_jobs(contender, arguments, rank, ranks);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
