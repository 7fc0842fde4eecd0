// Feeds files to a fuzz target, as libFuzzer would.
#include <cstdint>
#include <span>

#include "support/files.hpp"
#include "support/sizes.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

int main(int argc, char** argv) {
  for (const char* path : std::span(argv + 1, argc - 1)) {
    const std::string bytes = interlock::read_file(path, interlock::kMiB);
    LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  }
  return argc > 1 ? 0 : 1;
}
