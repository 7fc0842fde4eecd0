#pragma once

#include <memory>
#include <optional>

#include "interlock/communicator.hpp"
#include "runtime/links.hpp"
#include "runtime/monitor.hpp"
#include "runtime/shared_heap.hpp"
#include "runtime/workers.hpp"
#include "trace/recorder.hpp"

namespace interlock::runtime {

/// One rank's connection to the others: everything that running a kernel needs.
struct Fabric {
  /// Collective.
  Fabric(const transport::Rendezvous& rendezvous, transport::HostGroup group, CommunicatorOptions settings);
  ~Fabric() { close(); }

  /// Tells the peers that this rank has left, once all that it sent is delivered.
  void close();

  std::uint32_t& doorbell(int rank) const { return host->status(topology.local_index[rank]).doorbell; }
  /// Wakes this rank's own sleeping threads.
  void wake_self() const;

  const CommunicatorOptions options;
  const Topology topology;
  const std::shared_ptr<const HostMemory> host;
  const std::shared_ptr<SharedHeap> heap;
  PeerBuffers peer_buffers;
  Monitor monitor;
  Links links;
  trace::Member member;
  std::optional<trace::Membership> membership;
  std::unique_ptr<transport::Network> network;
  Workers workers;
  /// Until then waits sleep rather than yield, because a yield has lost the CPU to a busy stranger.
  std::atomic<std::int64_t> no_yield_until_ns{0};
};

}  // namespace interlock::runtime
