#include "runtime/shared_heap.hpp"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>

#include "support/error.hpp"
#include "support/sizes.hpp"

namespace interlock::runtime {

struct SharedHeap::Buffer {
  std::shared_ptr<SharedHeap> heap;
  std::uint64_t offset = 0;
  transport::Mapping mapping;
  pid_t owner = ::getpid();

  ~Buffer() {
    if (owner != ::getpid()) return;  // A forked child must not take the pages from its parent.
    {
      const std::lock_guard lock(heap->mutex_);
      heap->extents_.erase(reinterpret_cast<std::uintptr_t>(mapping.data()));
      ++heap->frees_;
    }
    if (mapping.data() != nullptr) heap->host_->file().discard(offset, mapping.size());
  }
};

std::shared_ptr<void> SharedHeap::allocate(std::size_t bytes) {
  struct sysinfo machine {};
  if (::sysinfo(&machine) == 0 && bytes / machine.mem_unit > machine.totalram + machine.totalswap) {
    reject("cannot allocate a shared buffer of {} bytes: that is more than this machine's memory", bytes);
  }
  constexpr std::size_t huge = transport::SharedMemory::kHugePageBytes;
  const std::size_t mapped = bytes >= huge ? round_up(bytes, huge) : std::max<std::size_t>(bytes, 1);
  auto buffer = std::make_shared<Buffer>();
  buffer->heap = shared_from_this();
  buffer->offset = host_->reserve(mapped);
  buffer->mapping = host_->file().map(buffer->offset, mapped);
  if (mapped >= huge) buffer->mapping.use_huge_pages();
  const auto start = reinterpret_cast<std::uintptr_t>(buffer->mapping.data());
  const std::lock_guard lock(mutex_);
  extents_[start] = {start, bytes, buffer->offset};
  return {buffer, buffer->mapping.data()};
}

std::optional<SharedPlace> SharedHeap::find(const void* data, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const auto holds = [&](const Extent& extent) {
    return address - extent.start <= extent.bytes && bytes <= extent.bytes - (address - extent.start);
  };
  const auto place = [&](const Extent& in) { return SharedPlace{in.offset, in.bytes, address - in.start}; };

  if (const std::uint64_t frees = frees_.load(); frees != frees_seen_) {
    frees_seen_ = frees;
    recent_count_ = 0;
  }
  for (std::size_t i = 0; i < std::min(recent_count_, recent_.size()); ++i) {
    if (holds(recent_[i])) return place(recent_[i]);
  }
  const std::lock_guard lock(mutex_);
  auto entry = extents_.upper_bound(address);
  if (entry == extents_.begin() || !holds((--entry)->second)) return std::nullopt;
  recent_[recent_count_++ % recent_.size()] = entry->second;
  return place(entry->second);
}

std::byte* PeerBuffers::reach(const SharedPlace& place) {
  if (place.buffer_bytes == 0) return nullptr;
  transport::Mapping& mapping = mappings_[place.buffer_offset];
  if (mapping.data() == nullptr) {
    constexpr std::size_t huge = transport::SharedMemory::kHugePageBytes;
    const std::size_t bytes = place.buffer_bytes;
    mapping = host_.file().map(place.buffer_offset, bytes >= huge ? round_up(bytes, huge) : bytes);
  }
  return mapping.data() + place.within;
}

}  // namespace interlock::runtime
