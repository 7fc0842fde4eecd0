#include "support/log.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "support/environment.hpp"

namespace interlock {

void log_warning(std::string_view message) {
  std::fputs(fmt::format("interlock: warning: {}\n", message).c_str(), stderr);
}

bool debug_enabled() { return environment("INTERLOCK_DEBUG").value_or("0") != "0"; }

void log_debug(std::string_view message) {
  if (debug_enabled()) std::fputs(fmt::format("interlock: {}\n", message).c_str(), stderr);
}

}  // namespace interlock
