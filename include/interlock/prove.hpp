// Proves a kernel for every schedule. See docs/proofs.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "interlock/kernel.hpp"

namespace interlock {

enum class Verdict : std::uint8_t { proved, defect, undecided };

enum class FindingKind : std::uint8_t {
  deadlock,
  race,
  outside_kernel,
  leftover,
  out_of_bounds,
  mismatch,
  uninitialized,
  wrong_result,
  writes_input,
  rank_divergent,
};

struct Finding {
  FindingKind kind = FindingKind::deadlock;
  bool warning = false;
  std::string message;
};

struct ProveOptions {
  int launches = 3;     ///< Rounds of the whole program, back to back.
  bool strict = false;  ///< Warnings are defects.
};

struct Report {
  std::string kernel;
  int ranks = 0;
  Verdict verdict = Verdict::undecided;
  std::vector<Finding> findings;
  std::string reason;  ///< Why the verdict is `undecided`.
  int launches = 0;
  bool covers_any_launches = false;
  bool values_checked = false;
  std::vector<std::string> assumptions;
  std::vector<std::string> notes;
};

/// Throws Error if a kernel is malformed.
INTERLOCK_API Report prove(const Kernel& kernel, const ProveOptions& options = {});
INTERLOCK_API Report prove(const Program& program, const ProveOptions& options = {});

INTERLOCK_API std::string_view name_of(Verdict verdict);
INTERLOCK_API std::string_view name_of(FindingKind kind);

}  // namespace interlock
