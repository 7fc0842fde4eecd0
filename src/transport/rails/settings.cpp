#include "transport/rails/settings.hpp"

#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

namespace interlock::transport {
namespace {

/// Whether the variable picks `other` over the default.
bool picks(const char* name, std::string_view usual, std::string_view other) {
  const std::string value = lowercase(trim(environment(name).value_or(std::string(usual))));
  const std::string_view known[] = {usual, other};
  if (value != usual && value != other) reject("{} is '{}'; {}", name, value, suggest(value, known));
  return value == other;
}

}  // namespace

NetworkSettings NetworkSettings::from_environment() {
  NetworkSettings settings;
  settings.use_libfabric = picks("INTERLOCK_TRANSPORT", "tcp", "libfabric");
  if (picks("INTERLOCK_STRIPE_POLICY", "balanced", "threshold")) settings.scheduler.policy = StripePolicy::threshold;
  if (const auto size = environment("INTERLOCK_STRIPE_THRESHOLD")) {
    settings.scheduler.threshold_bytes = parse_size(*size, "INTERLOCK_STRIPE_THRESHOLD");
  }
  if (const auto seconds = environment("INTERLOCK_RECONNECT_SECONDS")) {
    settings.reconnect_timeout = std::chrono::seconds(parse_integer(*seconds, "INTERLOCK_RECONNECT_SECONDS", 1, 86400));
  }
  return settings;
}

}  // namespace interlock::transport
