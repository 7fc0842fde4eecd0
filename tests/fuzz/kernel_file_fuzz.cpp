// Kernel JSON, MSCCL XML and MSCCL++ plans, which one entry point tells apart.
#include <cstdint>
#include <cstdlib>

#include "interlock/error.hpp"
#include "interlock/formats.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string written;
  try {
    const auto source = interlock::parse_kernel_file({reinterpret_cast<const char*>(data), size}, "fuzz");
    interlock::validate(source.to_check.front().build());
    written = interlock::to_kernel_json(source.to_run.front().build());
  } catch (const interlock::Error&) {
    return 0;
  }
  // Whatever is written must read back.
  if (interlock::parse_kernel_file(written, "fuzz").to_run.empty()) std::abort();
  return 0;
}
