#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace interlock {

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
/// The pieces between separators, trimmed, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

/// The closest of `known` within `most_edits`, in any case; empty if there is none.
std::string_view nearest_name(std::string_view name, std::span<const std::string_view> known, std::size_t most_edits);
/// "did you mean 'x'?" if one of `known` is close to `name`, else the list to choose from.
std::string suggest(std::string_view name, std::span<const std::string_view> known);

/// Such as "rank 3" or "ranks 0, 2-5".
std::string describe_ranks(std::span<const int> ascending);

}  // namespace interlock
