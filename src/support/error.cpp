#include "support/error.hpp"

#include <cerrno>
#include <system_error>

namespace interlock {

void throw_formatted(ErrorCode code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, fmt::vformat(format, args));
}

void fail_errno(std::string_view action) {
  const int cause = errno;
  fail(ErrorCode::system, "cannot {}: {}", action, std::generic_category().message(cause));
}

}  // namespace interlock
