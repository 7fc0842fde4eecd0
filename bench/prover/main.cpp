// The prover's growth curves. Every run is a fresh process, so that its memory is its own and no run starts warm.
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <functional>

#include "families.hpp"
#include "interlock/algorithms.hpp"
#include "support/error.hpp"
#include "support/processes.hpp"
#include "support/sizes.hpp"

namespace interlock::bench {
namespace {

struct Sample {
  std::int64_t ops = 0;
  double seconds = 0;
  double cpu_seconds = 0;
  double peak_mib = 0;  ///< With the kernel itself.
  Verdict verdict = Verdict::undecided;
  std::size_t findings = 0;
};

using Build = std::function<Kernel(int)>;

Sample prove_here(const Build& build, int ranks, std::optional<FindingKind> defect) {
  const Kernel kernel = build(ranks);
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  const Report report = prove(kernel, {.launches = 3});
  const double cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const auto expected = [&](const Finding& finding) { return finding.kind == defect; };
  if (defect ? std::none_of(report.findings.begin(), report.findings.end(), expected)
             : report.verdict != Verdict::proved) {
    fail(ErrorCode::internal, "{} on {} ranks got the wrong verdict, {} {}", kernel.name, ranks,
         name_of(report.verdict), report.reason);
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {report.ops,     elapsed.count(),       cpu_seconds, static_cast<double>(usage.ru_maxrss) / 1024,
          report.verdict, report.findings.size()};
}

/// The median of as many runs as fit a second, up to nine.
Sample measure(const Build& build, int ranks, std::optional<FindingKind> defect) {
  static void* const shared = mmap(nullptr, sizeof(Sample), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) fail_errno("map memory");
  auto* const result = static_cast<Sample*>(shared);
  std::vector<Sample> samples;
  for (double spent = 0; spent < 1 && samples.size() < 9; spent += result->seconds) {
    std::fflush(stdout);
    const ProcessEnd end = fork_processes(1, [&](int) {
      *result = prove_here(build, ranks, defect);
      return 0;
    })[0];
    if (!end.ok()) fail(ErrorCode::internal, "{}", end.error.empty() ? "the prover " + end.describe() : end.error);
    samples.push_back(*result);
  }
  std::sort(samples.begin(), samples.end(), [](const Sample& a, const Sample& b) { return a.seconds < b.seconds; });
  return samples[samples.size() / 2];
}

void print_curve(std::string_view title, const Build& build, std::optional<FindingKind> defect,
                 const std::vector<int>& counts) {
  fmt::print("{}, 3 launches\n{:>7}{:>12}{:>10}{:>9}{:>9}{:>8}{:>10}  verdict\n", title, "ranks", "ops", "seconds",
             "CPU s", "ns/op", "growth", "peak MiB");
  double first_ns = 0;
  for (const int ranks : counts) {
    const Sample sample = measure(build, ranks, defect);
    const double ns = 1e9 * sample.seconds / static_cast<double>(sample.ops);
    if (first_ns == 0) first_ns = ns;
    fmt::print("{:>7}{:>12}{:>10.3f}{:>9.3f}{:>9.0f}{:>7.2f}x{:>10.0f}  {}{}\n", ranks, sample.ops, sample.seconds,
               sample.cpu_seconds, ns, ns / first_ns, sample.peak_mib, name_of(sample.verdict),
               sample.findings == 0 ? "" : fmt::format(", {} shown", sample.findings));
  }
  fmt::print("\n");
}

void run(std::span<char*> arguments) {
  if (arguments.size() == 1) reject("usage: bench_prover [FAMILY|BUILT-IN RANKS...]");
  std::vector<int> counts;
  for (std::size_t at = 1; at < arguments.size(); ++at)
    counts.push_back(static_cast<int>(parse_integer(arguments[at], "ranks", 2, kMaxRanks)));
  for (const Family& family : families()) {
    if (arguments.empty()) print_curve(family.title, family.build, family.defect, family.ranks);
    if (!arguments.empty() && family.name == arguments[0])
      return print_curve(family.title, family.build, family.defect, counts);
  }
  if (arguments.empty()) return;
  const Algorithm& algorithm = find_algorithm(arguments[0]);
  print_curve(
      algorithm.name, [&](int ranks) { return algorithm.build({.ranks = ranks}); }, std::nullopt, counts);
}

}  // namespace
}  // namespace interlock::bench

int main(int count, char** arguments) {
  try {
    interlock::bench::run({arguments + 1, arguments + count});
    return 0;
  } catch (const interlock::Error& error) {
    fmt::print(stderr, "bench_prover: {}\n", error.what());
    return 1;
  }
}
