#pragma once

#include <stdexcept>
#include <string>

#include "interlock/export.h"

namespace interlock {

enum class ErrorCode {
  invalid_argument = 1,  ///< A bad argument, file or setting.
  system,                ///< The operating system refused something.
  mismatch,              ///< Ranks disagree on a call or a setting.
  peer_lost,             ///< A rank died, left or cannot be reached.
  timeout,               ///< A rank did not arrive in time.
  aborted,               ///< Some rank aborted the communicator.
  not_proved,            ///< A kernel has a defect, or the prover cannot tell.
  unsupported,           ///< Valid, but not possible on this topology or in this build.
  internal,              ///< A bug in Interlock.
};

/// The one exception that Interlock throws. Its message names the place and the cause.
class INTERLOCK_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace interlock
