#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace interlock {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

constexpr std::uint64_t ceil_div(std::uint64_t value, std::uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) { return ceil_div(value, unit) * unit; }
constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t unit) { return value / unit * unit; }

/// Reads "4096", "3M", "1.5GiB" or "8 kB"; units are powers of 1024. `what` names the setting in an error.
std::uint64_t parse_size(std::string_view text, std::string_view what);
/// Reads a whole number from `low` to `high`.
std::int64_t parse_integer(std::string_view text, std::string_view what, std::int64_t low, std::int64_t high);

/// In the largest unit that is exact: "8 MiB", "1000 B".
std::string format_size(std::uint64_t bytes);

}  // namespace interlock
