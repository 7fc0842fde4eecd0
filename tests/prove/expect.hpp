#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "interlock/builder.hpp"
#include "interlock/report.hpp"

namespace interlock {

using ::testing::HasSubstr;

/// The kinds found, such as "race leftover", or else the verdict.
inline std::string outcome(const Report& report) {
  std::string kinds;
  for (const Finding& finding : report.findings) {
    const std::string kind(name_of(finding.kind));
    if (!kinds.ends_with(kind)) kinds += (kinds.empty() ? "" : " ") + kind;
  }
  return kinds.empty() ? std::string(name_of(report.verdict)) : kinds;
}

inline std::string outcome(const Kernel& kernel, int launches = 3) {
  return outcome(prove(kernel, {.launches = launches}));
}

}  // namespace interlock
