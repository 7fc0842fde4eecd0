#include "support/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "support/descriptor.hpp"
#include "support/error.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

namespace interlock {
namespace {

[[noreturn]] void reject_file(const std::string& path, std::string_view action, int cause = errno) {
  reject("{}: cannot {}: {}", path, action, std::generic_category().message(cause));
}

[[noreturn]] void reject_missing(const std::filesystem::path& path) {
  constexpr std::size_t most_neighbours = 4096;
  std::vector<std::string> neighbours;
  std::error_code ignored;
  std::filesystem::directory_iterator entry(path.has_parent_path() ? path.parent_path() : ".", ignored);
  for (; entry != end(entry) && neighbours.size() < most_neighbours; entry.increment(ignored)) {
    if (entry->path().filename() != path.filename()) neighbours.push_back(entry->path().filename());
  }
  std::sort(neighbours.begin(), neighbours.end());
  const std::vector<std::string_view> names(neighbours.begin(), neighbours.end());
  const std::string_view nearest = nearest_name(path.filename().string(), names, 2);
  if (nearest.empty()) reject_file(path, "open", ENOENT);
  reject("{}: cannot open: {}; did you mean '{}'?", path.string(), std::generic_category().message(ENOENT), nearest);
}

void append_utf8(std::string& text, std::uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr unsigned lead[] = {0x00, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(lead[tail] | code >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> std::uint32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    std::uint32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800 && at + 3 < bytes.size() && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    } else if ((code & 0xf800) == 0xd800) {
      code = 0xfffd;
    }
    append_utf8(text, code);
  }
  return text;
}

bool write_all(int fd, std::string_view content) {
  while (!content.empty()) {
    const auto written = ::write(fd, content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(written);
  }
  return true;
}

}  // namespace

std::string read_file(const std::string& path, std::size_t limit_bytes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file && errno == ENOENT) reject_missing(path);
  if (!file || ::fstat(file.get(), &status) != 0) reject_file(path, "open");
  const auto check_size = [&](std::size_t size) {
    if (size > limit_bytes) reject("{}: the file is larger than the limit of {}", path, format_size(limit_bytes));
  };
  check_size(status.st_size);
  std::string bytes;
  bytes.reserve(status.st_size);
  char block[64 * kKiB];
  while (const auto got = ::read(file.get(), block, sizeof block)) {
    if (got < 0 && errno != EINTR) reject_file(path, "read");
    if (got > 0) bytes.append(block, got);
    check_size(bytes.size());
  }
  return bytes;
}

std::string decode_text(std::string bytes) {
  const std::string_view view = bytes;
  if (view.starts_with("\xff\xfe")) return from_utf16(view.substr(2), false);
  if (view.starts_with("\xfe\xff")) return from_utf16(view.substr(2), true);
  // Without a mark, UTF-16 shows by the zero bytes of its first two characters.
  if (view.size() >= 4 && (view[0] == 0) != (view[1] == 0) && (view[0] == 0) == (view[2] == 0) &&
      (view[1] == 0) == (view[3] == 0)) {
    return from_utf16(view, view[0] == 0);
  }
  while (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

void write_file(const std::string& path, std::string_view content) {
  namespace fs = std::filesystem;
  std::error_code ignored;  // A failure here shows, with its cause, when the file is opened.
  fs::create_directories(fs::path(path).parent_path(), ignored);
  const auto existing = fs::symlink_status(path, ignored);
  const bool direct = fs::exists(existing) && !fs::is_regular_file(existing);
  const std::string target = direct ? path : fmt::format("{}.{}.tmp", path, ::gettid());
  const Descriptor file(::open(target.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) reject_file(path, "write");
  if (!write_all(file.get(), content) || (!direct && ::rename(target.c_str(), path.c_str()) != 0)) {
    const int cause = errno;
    if (!direct) ::unlink(target.c_str());
    reject_file(path, "write", cause);
  }
}

}  // namespace interlock
