#include "kernel/elements.hpp"

#include <algorithm>
#include <bit>

namespace interlock {
namespace {

bool reduces_in_launch_type(const Lane& lane) {
  return std::any_of(lane.ops.begin(), lane.ops.end(), [](const Op& op) {
    return op.kind == OpKind::recv ? op.read_count > 0
                                   : op.kind == OpKind::reduce && op.object == kNone && op.read_count > 1;
  });
}

}  // namespace

std::size_t widest_element_bytes(std::span<const Kernel> program) {
  std::uint64_t edges = 8;  // Its lowest set bit is the largest power of two that divides them all.
  for (const Kernel& kernel : program) {
    if (kernel.chunk_bytes == 0 || std::none_of(kernel.lanes.begin(), kernel.lanes.end(), reduces_in_launch_type))
      continue;
    const auto add = [&](auto... chunks) { ((edges |= static_cast<std::uint64_t>(chunks) * kernel.chunk_bytes), ...); };
    for (const Buffer& buffer : kernel.buffers) {
      if (buffer.alias) add(buffer.alias->offset, buffer.alias->rank_stride);
    }
    for (const auto& box : kernel.boxes) {
      for (const Stride& dimension : box) add(dimension.stride);
    }
    for (const Lane& lane : kernel.lanes) {
      for (const Region& region : lane.regions) add(region.offset, region.count);
    }
    if (const auto& spec = kernel.collective; spec && spec->output != kNone) add(kernel.buffers[spec->output].chunks);
  }
  return std::size_t{1} << std::countr_zero(edges);
}

}  // namespace interlock
