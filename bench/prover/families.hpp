#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "interlock/prove.hpp"

namespace interlock::bench {

/// One kernel at growing rank counts.
struct Family {
  std::string_view name;
  std::string_view title;
  Kernel (*build)(int ranks);
  std::optional<FindingKind> defect;  ///< What the prover must find; with none it must prove the kernel.
  std::vector<int> ranks;
};

std::span<const Family> families();

}  // namespace interlock::bench
