#include "compute/gemm.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace interlock::compute {
namespace {

// oneDNN's BLAS-like calls, which are the same in versions 2 and 3.
using Dim = std::int64_t;
using FloatGemm = int (*)(char, char, Dim, Dim, Dim, float, const void*, Dim, const void*, Dim, float, void*, Dim);
using Int8Gemm = int (*)(char, char, char, Dim, Dim, Dim, float, const void*, Dim, std::int8_t, const void*, Dim,
                         std::int8_t, float, void*, Dim, const std::int32_t*);
struct OneDnnVersion {
  int major, minor, patch;
  const char* hash;
  unsigned cpu_runtime, gpu_runtime;
};
constexpr unsigned kSequentialRuntime = 1, kOpenMpRuntime = 2;

struct OneDnn {
  std::string name;
  FloatGemm float32 = nullptr;
  FloatGemm bfloat16 = nullptr;  // Exported, though no header declares it.
  Int8Gemm int8 = nullptr;
  int (*get_threads)() = nullptr;
  void (*set_threads)(int) = nullptr;
};

template <class Function>
void look_up(Function& function, void* library, const char* name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
}

std::optional<OneDnn> open_onednn(const char* file, std::string& problem) {
  // Local, so that PyTorch's own copy and this one never see each other's symbols.
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    problem = dlerror();
    return std::nullopt;
  }
  OneDnn found;
  const OneDnnVersion* (*get_version)() = nullptr;
  look_up(get_version, library, "dnnl_version");
  look_up(found.float32, library, "dnnl_sgemm");
  look_up(found.bfloat16, library, "dnnl_gemm_bf16bf16f32");
  look_up(found.int8, library, "dnnl_gemm_s8s8s32");
  const OneDnnVersion* version = get_version != nullptr ? get_version() : nullptr;
  if (version == nullptr || found.float32 == nullptr ||
      (version->cpu_runtime != kSequentialRuntime && version->cpu_runtime != kOpenMpRuntime)) {
    problem = fmt::format("{} is not a sequential or OpenMP build of oneDNN", file);
    return std::nullopt;
  }
  // The library was bound to the process's OpenMP runtime if there is one, else to its own.
  void* openmp = dlsym(RTLD_DEFAULT, "omp_set_num_threads") != nullptr ? RTLD_DEFAULT : library;
  look_up(found.get_threads, openmp, "omp_get_max_threads");
  look_up(found.set_threads, openmp, "omp_set_num_threads");
  found.name = fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
  return found;
}

OneDnn load_onednn() {
  std::string problem;
  if (const auto setting = environment("INTERLOCK_ONEDNN")) {
    if (*setting == "off") return {};
    if (auto found = open_onednn(setting->c_str(), problem)) return *found;
    reject("INTERLOCK_ONEDNN: {}; give the path of libdnnl.so, or 'off'", problem);
  }
  for (const char* file : {"libdnnl.so.3", "libdnnl.so.2", "libdnnl.so"}) {
    if (auto found = open_onednn(file, problem)) return *found;
  }
  log_warning(
      fmt::format("matmul runs as a slow plain loop, because oneDNN was not loaded ({}). Install it (on Debian: "
                  "apt-get install libdnnl-dev), or set INTERLOCK_ONEDNN to its path or to 'off'",
                  problem));
  return {};
}

const OneDnn& onednn() {
  static const OneDnn library = load_onednn();
  return library;
}

// OpenMP's thread count belongs to the calling thread, whose own code may rely on it.
class OneThread {
 public:
  OneThread() : before_(onednn().get_threads != nullptr ? onednn().get_threads() : 1) {
    if (before_ != 1) onednn().set_threads(1);
  }
  OneThread(const OneThread&) = delete;
  ~OneThread() {
    if (before_ != 1) onednn().set_threads(before_);
  }

 private:
  int before_;
};

char transposition(bool transposed) { return transposed ? 'T' : 'N'; }

bool call_float(FloatGemm function, const Gemm& g) {
  if (function == nullptr) return false;
  const OneThread one_thread;
  return function(transposition(g.transpose_a), transposition(g.transpose_b), g.m, g.n, g.k, 1, g.a, g.a_stride, g.b,
                  g.b_stride, g.accumulate ? 1 : 0, g.c, g.c_stride) == 0;
}

bool call_int8(const Gemm& g) {
  if (onednn().int8 == nullptr) return false;
  const OneThread one_thread;
  const std::int32_t no_offset = 0;
  return onednn().int8(transposition(g.transpose_a), transposition(g.transpose_b), 'F', g.m, g.n, g.k, 1, g.a,
                       g.a_stride, 0, g.b, g.b_stride, 0, g.accumulate ? 1 : 0, g.c, g.c_stride, &no_offset) == 0;
}

// Asks the library itself, since its settings may keep it from instructions that the processor has.
bool probe_int8() {
  constexpr Dim depth = 64, side = 20;
  for (const int a_value : {-128, 127}) {
    for (const int b_value : {-128, 127}) {
      const std::vector<std::int8_t> a(side * depth, a_value), b(side * depth, b_value);
      std::vector<std::int32_t> c(side * side);
      if (!call_int8({side, side, depth, false, false, a.data(), depth, b.data(), side, c.data(), side})) return false;
      if (std::count(c.begin(), c.end(), a_value * b_value * depth) != side * side) return false;
    }
  }
  return true;
}

bool int8_is_exact() {
  static const bool exact = probe_int8();
  return exact;
}

void plain_gemm(const Gemm& g) {
  using Float [[gnu::aligned(1)]] = float;
  const auto* a = static_cast<const Float*>(g.a);
  const auto* b = static_cast<const Float*>(g.b);
  for (Dim i = 0; i < g.m; ++i) {
    Float* row = static_cast<Float*>(g.c) + i * g.c_stride;
    for (Dim j = 0; j < g.n && !g.accumulate; ++j) row[j] = 0;
    for (Dim p = 0; p < g.k; ++p) {
      const float factor = g.transpose_a ? a[p * g.a_stride + i] : a[i * g.a_stride + p];
      if (g.transpose_b) {
        for (Dim j = 0; j < g.n; ++j) row[j] += factor * b[j * g.b_stride + p];
      } else {
        for (Dim j = 0; j < g.n; ++j) row[j] += factor * b[p * g.b_stride + j];
      }
    }
  }
}

}  // namespace

void gemm_float32(const Gemm& gemm) {
  if (onednn().float32 == nullptr) return plain_gemm(gemm);
  if (!call_float(onednn().float32, gemm)) {
    fail(ErrorCode::system, "{} could not multiply {} x {} by {} x {}; it may be out of memory", onednn().name, gemm.m,
         gemm.k, gemm.k, gemm.n);
  }
}

bool gemm_bfloat16(const Gemm& gemm) { return call_float(onednn().bfloat16, gemm); }

bool gemm_int8(const Gemm& gemm) { return int8_is_exact() && call_int8(gemm); }

std::string prepare_gemm(DataType type) {
  if (type == DataType::int8 && int8_is_exact()) return onednn().name;
  // The library compiles its kernels at their first call, which should not fall into a launch.
  constexpr Dim side = 64;
  std::vector<float> zeros(2 * side * side);
  const Gemm sample{side, side, side, false, false, zeros.data(), side, zeros.data(), side, &zeros[side * side], side};
  if (type != DataType::bfloat16 || !gemm_bfloat16(sample)) gemm_float32(sample);
  return onednn().name;
}

}  // namespace interlock::compute
