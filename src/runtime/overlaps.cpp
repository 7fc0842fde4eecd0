#include "runtime/overlaps.hpp"

#include <algorithm>

#include "runtime/survey.hpp"

namespace interlock::runtime {
namespace {

bool may_overlap_in_part(const Kernel& kernel, const Region& a, const Region& b) {
  const auto exists = [&](const Region& region) {
    return region.buffer >= 0 && region.buffer < std::ssize(kernel.buffers) && kernel.length(region) != 0;
  };
  if (a.rank != b.rank || !exists(a) || !exists(b)) return false;
  const Backing first = backing_of(kernel, a), second = backing_of(kernel, b);
  if (first.buffer != second.buffer || (first.offset == second.offset && a.count == b.count && a.box == b.box)) {
    return false;
  }
  return first.offset < second.offset + extent_of(kernel, b) && second.offset < first.offset + extent_of(kernel, a);
}

bool overlaps_itself(const Kernel& kernel, const Lane& lane, const Op& op) {
  const bool typed = op.kind == OpKind::matmul || (op.kind == OpKind::reduce && op.object != kNone);
  if (op.kind == OpKind::touch || typed) return false;
  for (const Region& write : lane.writes(op)) {
    for (const Region& read : lane.reads(op)) {
      if (may_overlap_in_part(kernel, read, write)) return true;
    }
  }
  return false;
}

}  // namespace

void separate_overlaps(Kernel& kernel) {
  std::vector<std::int32_t> lanes_on_rank(kernel.ranks), spares;
  for (Lane& lane : kernel.lanes) {
    const auto overlapping = [&](const Op& op) { return overlaps_itself(kernel, lane, op); };
    if (std::none_of(lane.ops.begin(), lane.ops.end(), overlapping)) continue;
    const std::int32_t ordinal = lanes_on_rank[lane.rank]++;
    if (ordinal == std::ssize(spares)) {
      spares.push_back(static_cast<std::int32_t>(kernel.buffers.size()));
      kernel.buffers.push_back({"overlap " + std::to_string(ordinal), Role::scratch, 0, Lifetime::launch});
    }
    Lane separated{lane.rank, lane.name};
    for (const Op& op : lane.ops) {
      if (!overlapping(op)) {
        separated.append(op, lane.reads(op), lane.writes(op));
        continue;
      }
      // All of the reads are copied aside first, so the op keeps its kind and its order among signals.
      std::vector<Region> aside;
      std::int64_t used = 0;
      for (const Region& read : lane.reads(op)) {
        aside.push_back({lane.rank, spares[ordinal], used, kernel.length(read)});
        used += aside.back().count;
        separated.append({.kind = OpKind::copy, .location = op.location}, {&read, 1}, {&aside.back(), 1});
      }
      kernel.buffers[spares[ordinal]].chunks = std::max(kernel.buffers[spares[ordinal]].chunks, used);
      separated.append(op, aside, lane.writes(op));
    }
    lane = std::move(separated);
  }
}

}  // namespace interlock::runtime
