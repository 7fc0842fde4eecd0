#include "runtime/transfers.hpp"

#include <algorithm>
#include <cstring>

#include "interlock/algorithms.hpp"
#include "runtime/arguments.hpp"
#include "support/error.hpp"

namespace interlock::runtime {
namespace {

/// Point-to-point calls seldom have many peers at once, so their FIFOs may be larger than an all-to-all's.
constexpr int kUsualPeers = 16;

InstanceOptions pair_options(const Topology& topology, Traffic traffic, bool sends, int peer) {
  const int peers = topology.ranks - 1;
  return {.members = sends ? std::vector{topology.rank, peer} : std::vector{peer, topology.rank},
          .traffic = traffic,
          .concurrent = traffic == Traffic::uneven ? peers : std::min(peers, kUsualPeers)};
}

}  // namespace

/// One direction between this rank and a peer.
struct Transfers::Pipe {
  enum class Phase : std::uint8_t { idle, envelope, data };

  Pipe(Fabric& fabric, Traffic traffic, bool is_sender, int far_rank)
      : sends(is_sender),
        peer(far_rank),
        loaded(fabric, {find_algorithm("send_recv").build({})}, pair_options(fabric.topology, traffic, sends, peer)),
        envelope_plan(make_plan(loaded.instance, {.count = sizeof envelope}, Protocol::simple, 0)),
        runs(traffic == Traffic::uneven ? 1U << 31 : 0) {}

  const bool sends;
  const int peer;
  Loaded loaded;
  Envelope envelope;
  const Plan envelope_plan;
  Plan data_plan;
  void* buffers[2] = {};
  const Arguments arguments{.buffers = buffers, .takes_turns = true};
  bool owes_ring = false;
  Phase phase = Phase::idle;
  std::uint32_t runs;  // Numbers the launches in traces, apart for each kind of traffic.

  std::vector<Posted> queue;  // Of sends; those before `sent` are done.
  std::size_t sent = 0;
  std::optional<Posted> matched;  // The receive that the data goes to, unless it goes to `early`.
  std::vector<std::byte> early;
};

Transfers::Transfers(Fabric& fabric, Traffic traffic)
    : fabric_(fabric), traffic_(traffic), pipes_(2 * fabric.topology.ranks), receives_from_(fabric.topology.ranks) {}

Transfers::~Transfers() = default;

Transfers::Pipe& Transfers::pipe(bool sends, int peer) {
  auto& pipe = pipes_[2 * peer + (sends ? 1 : 0)];
  if (!pipe) {
    pipe = std::make_unique<Pipe>(fabric_, traffic_, sends, peer);
    open_pipes_.insert(sends ? open_pipes_.begin() : open_pipes_.end(), pipe.get());
  }
  return *pipe;
}

void Transfers::post(const Transfer& transfer, TransferGroup& group) {
  const int rank = fabric_.topology.rank;

  ++group.unfinished;
  ++unfinished_;
  if (transfer.is_send) {
    if (transfer.peer == rank) return send_to_self({transfer, group});
    Pipe& out = pipe(true, transfer.peer);
    out.queue.emplace_back(transfer, group);
    advance_send(out);  // It travels while the rest of its group is posted.
    return;
  }
  const auto early = std::find_if(early_.begin(), early_.end(), [&](const Early& each) {
    return each.envelope.tag == transfer.tag && (transfer.peer == kAnyRank || transfer.peer == each.peer);
  });
  if (early != early_.end()) {
    deliver({transfer, group}, early->peer, early->envelope, early->data.data());
    early_.erase(early);
    return;
  }
  receives_.emplace_back(transfer, group);
  if (transfer.peer != kAnyRank) {
    ++receives_from_[transfer.peer];
    if (transfer.peer != rank) pipe(false, transfer.peer);
    return;
  }
  ++receives_from_any_;
  for (int peer = 0; peer < fabric_.topology.ranks; ++peer) {
    if (peer != rank) pipe(false, peer);
  }
}

bool Transfers::expects_from(int peer) const { return receives_from_[peer] + receives_from_any_ != 0; }

[[gnu::always_inline]] inline std::optional<Transfers::Posted> Transfers::take_receive(int peer,
                                                                                       const Envelope& envelope) {
  const auto found = std::find_if(receives_.begin(), receives_.end(), [&](const Posted& each) {
    return each.transfer.tag == envelope.tag && (each.transfer.peer == kAnyRank || each.transfer.peer == peer);
  });
  if (found == receives_.end()) return std::nullopt;
  const Posted receive = *found;
  receives_.erase(found);
  --(receive.transfer.peer == kAnyRank ? receives_from_any_ : receives_from_[peer]);
  return receive;
}

void Transfers::accept(const Posted& receive, int peer, const Envelope& envelope) const {
  const Transfer& wanted = receive.transfer;
  if (wanted.count != envelope.count || wanted.type != envelope.type) {
    const bool uneven = traffic_ == Traffic::uneven;
    fail(ErrorCode::mismatch,
         "ranks disagree{}: rank {} called send(count={}, {}) and rank {} called recv(count={}, {}){}",
         uneven ? " on a split of an uneven all_to_all" : "", peer, envelope.count, name_of(envelope.type),
         fabric_.topology.rank, wanted.count, name_of(wanted.type),
         uneven ? "" : fmt::format(" with tag {}", wanted.tag));
  }
  if (wanted.peer == kAnyRank && receive.group->source == kAnyRank) receive.group->source = peer;
}

void Transfers::deliver(const Posted& receive, int peer, const Envelope& envelope, const void* data) {
  accept(receive, peer, envelope);
  if (envelope.count != 0) std::memmove(receive.transfer.data, data, envelope.bytes());
  finish(receive);
}

void Transfers::finish(const Posted& posted) {
  --posted.group->unfinished;
  --unfinished_;
}

void Transfers::send_to_self(const Posted& send) {
  const Transfer& transfer = send.transfer;
  const Envelope envelope{transfer.count, transfer.tag, transfer.type};
  if (const auto receive = take_receive(transfer.peer, envelope)) {
    deliver(*receive, transfer.peer, envelope, transfer.data);
  } else {
    const auto* data = static_cast<const std::byte*>(transfer.data);
    early_.push_back({transfer.peer, envelope, {data, data + envelope.bytes()}});
  }
  finish(send);
}

[[gnu::always_inline]] inline void Transfers::begin_envelope(Pipe& pipe) {
  pipe.buffers[pipe.sends ? 0 : 1] = &pipe.envelope;
  pipe.loaded.execution.begin(pipe.envelope_plan, pipe.arguments, stamp_, ++pipe.runs);
  pipe.phase = Pipe::Phase::envelope;
}

void Transfers::begin_data(Pipe& pipe, void* data) {
  const Signature signature{.count = pipe.envelope.count, .type = pipe.envelope.type};
  if (pipe.data_plan.instance == nullptr || pipe.data_plan.signature.words() != signature.words()) {
    pipe.data_plan = make_plan(pipe.loaded.instance, signature, Protocol::simple, 0);
  }
  pipe.buffers[pipe.sends ? 0 : 1] = data;
  pipe.loaded.execution.begin(pipe.data_plan, pipe.arguments, pipe.data_plan.digest, ++pipe.runs);
  pipe.phase = Pipe::Phase::data;
}

/// Whether the run under way has ended.
[[gnu::always_inline]] inline bool Transfers::advance_pipe(Pipe& pipe, bool& progressed) {
  const Progress progress = pipe.loaded.execution.advance();
  progressed |= progress != Progress::none;
  pipe.owes_ring |= progress == Progress::done;
  return progress == Progress::done;
}

bool Transfers::advance_send(Pipe& pipe) {
  bool progressed = false;
  for (; pipe.sent < pipe.queue.size(); ++pipe.sent) {
    const Transfer& transfer = pipe.queue[pipe.sent].transfer;
    if (pipe.phase == Pipe::Phase::idle) {
      pipe.envelope = {transfer.count, transfer.tag, transfer.type};
      if (pipe.envelope.holds_data())
        std::copy_n(static_cast<std::byte*>(transfer.data), pipe.envelope.bytes(), pipe.envelope.data);
      begin_envelope(pipe);
    }
    if (pipe.phase == Pipe::Phase::envelope) {
      if (!advance_pipe(pipe, progressed)) break;
      if (!pipe.envelope.holds_data()) begin_data(pipe, transfer.data);
    }
    if (pipe.phase == Pipe::Phase::data && !advance_pipe(pipe, progressed)) break;
    pipe.phase = Pipe::Phase::idle;
    finish(pipe.queue[pipe.sent]);
  }
  if (2 * pipe.sent >= pipe.queue.size()) {
    pipe.queue.erase(pipe.queue.begin(), pipe.queue.begin() + std::exchange(pipe.sent, 0));
  }
  return progressed;
}

bool Transfers::advance_receive(Pipe& pipe) {
  bool progressed = false;
  while (pipe.phase == Pipe::Phase::data || expects_from(pipe.peer)) {
    if (pipe.phase == Pipe::Phase::idle) begin_envelope(pipe);
    if (pipe.phase == Pipe::Phase::envelope) {
      if (!advance_pipe(pipe, progressed)) break;
      check_type("a peer's send", pipe.envelope.type);
      pipe.matched = take_receive(pipe.peer, pipe.envelope);
      if (pipe.matched) {
        accept(*pipe.matched, pipe.peer, pipe.envelope);
      } else {
        pipe.early.resize(checked_bytes("a peer's send", pipe.envelope.count, pipe.envelope.type));
      }
      auto* const place = pipe.matched ? static_cast<std::byte*>(pipe.matched->transfer.data) : pipe.early.data();
      if (pipe.envelope.holds_data()) {
        std::copy_n(pipe.envelope.data, pipe.envelope.bytes(), place);
      } else {
        begin_data(pipe, place);
      }
    }
    if (pipe.phase == Pipe::Phase::data && !advance_pipe(pipe, progressed)) break;
    pipe.phase = Pipe::Phase::idle;
    if (pipe.matched) {
      finish(*pipe.matched);
    } else if (const auto posted_since = take_receive(pipe.peer, pipe.envelope)) {
      deliver(*posted_since, pipe.peer, pipe.envelope, std::exchange(pipe.early, {}).data());
    } else {
      early_.push_back({pipe.peer, pipe.envelope, std::exchange(pipe.early, {})});
    }
  }
  return progressed;
}

Progress Transfers::advance() {
  bool progressed = false;
  for (Pipe* pipe : open_pipes_) progressed |= pipe->sends ? advance_send(*pipe) : advance_receive(*pipe);
  if (unfinished_ == 0) wake_peers();
  return unfinished_ == 0 ? Progress::done : progressed ? Progress::some : Progress::none;
}

void Transfers::wake_peers() {
  for (Pipe* pipe : open_pipes_) {
    if (std::exchange(pipe->owes_ring, false)) pipe->loaded.execution.wake_peers();
  }
}

void Transfers::describe(Stall& stall) {
  std::optional<Transfer> first;
  for (Pipe* pipe : open_pipes_) {
    const bool receiving = !pipe->sends && pipe->phase == Pipe::Phase::data;
    if (pipe->sent < pipe->queue.size() || receiving || (!pipe->sends && receives_from_[pipe->peer] != 0)) {
      pipe->loaded.execution.describe(stall);
    } else if (!pipe->sends && receives_from_any_ != 0) {
      stall.any_of.push_back(pipe->peer);
    }
    if (!first && pipe->sent < pipe->queue.size()) first = pipe->queue[pipe->sent].transfer;
    if (!first && receiving && pipe->matched) first = pipe->matched->transfer;
  }
  if (!receives_.empty()) first = receives_[0].transfer;
  if (traffic_ == Traffic::uneven) return;
  stall.transfer = !first ? "recv"
                          : fmt::format("{}(count={}, {}, peer={}, tag={})", first->is_send ? "send" : "recv",
                                        first->count, name_of(first->type), first->peer, first->tag);
}

void Transfers::abandon() {
  for (Pipe* pipe : open_pipes_) pipe->loaded.execution.abandon();
}

}  // namespace interlock::runtime
