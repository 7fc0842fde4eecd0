// A 1024^3 float32 tile matmul against one direct call to the library, on one thread and on two.
#include <dlfcn.h>

#include <cstdlib>
#include <thread>

#include "contest.hpp"
#include "interlock/tile_builtins.hpp"
#include "interlock/tile_runner.hpp"
#include "support/error.hpp"

namespace interlock::bench {
namespace {

constexpr std::int64_t kSide = 1024;
constexpr int kMatmulRounds = 21, kCallsInARow = 3;

template <class Function>
Function* library_function(std::initializer_list<const char*> files, const char* name) {
  for (const char* file : files) {
    if (void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL)) return reinterpret_cast<Function*>(dlsym(library, name));
  }
  fail(ErrorCode::system, "{} is not installed", *files.begin());
}

// The pause lets the last contender's threads stop spinning; the first call then wakes this one's.
std::function<double()> settled(const std::function<void()>& call) {
  return [call] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    call();
    return seconds_of([&] {
             for (int i = 0; i < kCallsInARow; ++i) call();
           }) /
           kCallsInARow;
  };
}

}  // namespace

void measure_matmul() {
  using Dim = std::int64_t;
  setenv("OPENBLAS_NUM_THREADS", "1", 1);
  const auto onednn = {"libdnnl.so.3", "libdnnl.so.2"};
  auto* sgemm =
      library_function<int(char, char, Dim, Dim, Dim, float, const float*, Dim, const float*, Dim, float, float*, Dim)>(
          onednn, "dnnl_sgemm");
  auto* set_threads = library_function<void(int)>(onednn, "omp_set_num_threads");
  auto* openblas = library_function<void(int, int, int, int, int, int, float, const float*, int, const float*, int,
                                         float, float*, int)>({"libopenblas.so.0"}, "cblas_sgemm");

  const std::vector<float> a = small_numbers(kSide * kSide, 1), b = small_numbers(kSide * kSide, 2);
  std::vector<float> expected(a.size()), other(a.size()), out(a.size());
  tile::Runner runner(tile::builtin_program("matmul"));
  const auto direct = [&](int threads) {
    return settled([&, threads] {
      set_threads(threads);
      sgemm('N', 'N', kSide, kSide, kSide, 1, a.data(), kSide, b.data(), kSide, 0, expected.data(), kSide);
    });
  };
  const auto tiled = [&](int threads) {
    return settled([&, threads] {
      runner.run({{a.data(), {kSide, kSide}}, {b.data(), {kSide, kSide}}, {out.data(), {kSide, kSide}}}, threads);
    });
  };
  constexpr int row_major = 101, as_stored = 111;
  const auto peer = settled([&] {
    openblas(row_major, as_stored, as_stored, kSide, kSide, kSide, 1, a.data(), kSide, b.data(), kSide, 0, other.data(),
             kSide);
  });
  const std::vector<double> t = interleaved_medians({direct(1), tiled(1), direct(2), tiled(2), peer}, kMatmulRounds);
  if (out != expected || other != expected) fail(ErrorCode::internal, "the products differ");

  const auto gflops = [](double seconds) { return 2e-9 * kSide * kSide * kSide / seconds; };
  fmt::print("1024^3 float32 matmul with the default tiles, GFLOP/s, median of {} interleaved rounds\n", kMatmulRounds);
  fmt::print("  1 thread:  tiles {:6.1f}, oneDNN {:6.1f}: {:.0f}% (target 85%); OpenBLAS {:.1f}\n", gflops(t[1]),
             gflops(t[0]), 100 * t[0] / t[1], gflops(t[4]));
  fmt::print("  2 threads: tiles {:6.1f}, oneDNN {:6.1f}: {:.0f}% (target 85%)\n", gflops(t[3]), gflops(t[2]),
             100 * t[2] / t[3]);
  fmt::print("  2 threads over 1: {:.2f}x (target 1.6x)\n", t[1] / t[3]);
}

}  // namespace interlock::bench
