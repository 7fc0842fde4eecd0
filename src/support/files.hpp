#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace interlock {

/// A file's bytes. Refuses one over `limit_bytes` without reading it all.
std::string read_file(const std::string& path, std::size_t limit_bytes);

/// UTF-8 without a byte-order mark, from UTF-8 or UTF-16 with or without one. Line ends are left as they are.
std::string decode_text(std::string bytes);

/// Creates folders as needed, and replaces a regular file only once the new one is whole.
void write_file(const std::string& path, std::string_view content);

}  // namespace interlock
