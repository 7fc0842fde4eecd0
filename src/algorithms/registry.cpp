// Each file kernels/NAME.cpp defines `Algorithm builtin::NAME()`; the build lists the files in kernels.inc.
#include "interlock/algorithms.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace interlock {

namespace builtin {
#define ENTRY(name) Algorithm name();
#include "kernels.inc"
#undef ENTRY
}  // namespace builtin

std::span<const Algorithm> algorithms() {
  static const Algorithm all[] = {
#define ENTRY(name) builtin::name(),
#include "kernels.inc"
#undef ENTRY
  };
  return all;
}

const Algorithm& find_algorithm(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Algorithm& algorithm : algorithms()) {
    if (algorithm.name == name) return algorithm;
    names.push_back(algorithm.name);
  }
  reject("no built-in kernel is named '{}'; {}", name, suggest(name, names));
}

}  // namespace interlock
