#pragma once

#include <fmt/core.h>

#include <string_view>

#include "interlock/error.hpp"

namespace interlock {

[[noreturn]] void throw_formatted(ErrorCode code, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(code, format, fmt::make_format_args(args...));
}

/// Refuses bad input.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(ErrorCode::invalid_argument, format, fmt::make_format_args(args...));
}

/// Throws "cannot <action>: <errno's text>".
[[noreturn]] void fail_errno(std::string_view action);

}  // namespace interlock
