#include "formats/promela_ops.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace interlock::promela {
namespace {

/// SPIN refuses a d_step of some thousands of statements, counted after inlining.
constexpr std::size_t kStatementsPerStep = 200;

Statements operator+(Statements first, const Statements& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string regions_text(const Kernel& kernel, std::string_view verb, std::span<const Region> regions) {
  std::string text;
  for (const Region& region : regions) text += fmt::format("{} {}", text.empty() ? verb : ",", kernel.describe(region));
  return text;
}

std::string op_text(const Kernel& kernel, const Lane& lane, const Op& op) {
  const std::string verb(name_of(op.kind));
  const std::string regions =
      regions_text(kernel, " reading", lane.reads(op)) + regions_text(kernel, " writing", lane.writes(op));
  switch (op.kind) {
    case OpKind::signal:
      return fmt::format("signal {} of {} on rank {}", op.amount, kernel.semaphores[op.object].name, op.peer);
    case OpKind::wait: return fmt::format("wait for {} of {}", op.amount, kernel.semaphores[op.object].name);
    case OpKind::set: return fmt::format("set {} on rank {}", kernel.flags[op.object], op.peer);
    case OpKind::await: return fmt::format("await {}", kernel.flags[op.object]);
    case OpKind::send: return fmt::format("send to rank {}{}", op.peer, regions);
    case OpKind::recv: return fmt::format("recv from rank {}{}", op.peer, regions);
    default: return verb + regions;
  }
}

/// Whether the memory is the input of an out-of-place kernel.
bool is_read_only(const Kernel& kernel, const Region& region) {
  const Buffer& storage = storage_of(kernel, region);
  const auto shares_with = [&](Role role) {
    return storage.role == role || std::any_of(kernel.buffers.begin(), kernel.buffers.end(), [&](const Buffer& buffer) {
             return buffer.role == role && buffer.alias && &kernel.buffers[buffer.alias->buffer] == &storage;
           });
  };
  return kernel.length(region) > 0 && shares_with(Role::input) && !shares_with(Role::output);
}

}  // namespace

std::string step(const Statements& statements, int indent) {
  std::string text = "d_step { ";
  std::size_t line_start = 0;
  for (std::size_t i = 0; i < statements.size(); ++i) {
    if (i > 0) text += i % kStatementsPerStep == 0 ? " }; d_step {" : ";";
    if (i > 0 && indent + text.size() - line_start + statements[i].size() > 116) {
      text += "\n" + std::string(indent + 8, ' ');
      line_start = text.size() - 8;
    }
    text += (i > 0 ? " " : "") + statements[i];
  }
  text += " }";
  return statements.size() > kStatementsPerStep ? "atomic { " + text + " }" : text;
}

std::string announce(int rank, std::string_view event) {
  return fmt::format("printf(\"rank {0}, launch %d: {1}\\n\", launch[{0}])", rank, event);
}

struct OpTranslator::Site {
  int kernel_index;
  const Kernel& kernel;
  const Lane& lane;
  const Op& op;
  std::string text;  ///< The source line and what the op does, already plain.
};

struct OpTranslator::Access {
  Statements begin, end;
};

OpTranslator::OpTranslator(std::span<const Kernel> program, State& state) : program_(program), state_(state) {
  for (const Kernel& kernel : program) {
    for (const Lane& lane : kernel.lanes) {
      for (const Op& op : lane.ops) {
        if (!in_bounds(kernel, lane, op)) continue;
        if (op.kind == OpKind::send) sent_[state.channel(lane.rank, op.peer, op.object)].push_back(op.amount);
        if (op.kind == OpKind::recv && op.forward_peer != kNoRank) {
          sent_[state.channel(lane.rank, op.forward_peer, op.second)].push_back(op.amount);
        }
      }
    }
  }
}

OpTranslator::Access OpTranslator::access(const Site& site, std::span<const Region> reads,
                                          std::span<const Region> writes) const {
  std::map<std::string, bool> is_written;
  std::set<int> owners;
  Access access;
  for (const bool writing : {false, true}) {
    for (const Region& region : writing ? writes : reads) {
      for (const std::string& cell : state_.cells(site.kernel_index, region)) {
        is_written[cell] = writing;
        // A lane runs only while its own rank is inside, but a DMA may outlast it.
        const bool may_be_outside = region.rank != site.lane.rank || site.op.kind == OpKind::dma;
        if (may_be_outside && storage_of(site.kernel, region).lifetime == Lifetime::launch) owners.insert(region.rank);
      }
      if (writing && is_read_only(site.kernel, region)) access.begin.emplace_back("assert(!WRITES_INPUT)");
    }
  }
  for (const int rank : owners) access.end.push_back(fmt::format("assert(inside[{}])", rank));
  access.begin = access.begin + access.end;
  for (const auto& [cell, written] : is_written) {
    access.begin.push_back(fmt::format("begin_{}({})", written ? "write" : "read", cell));
    access.end.push_back(fmt::format("end_{}({})", written ? "write" : "read", cell));
  }
  return access;
}

Statements OpTranslator::add_to_semaphore(const Site& site, int index, int rank, std::int64_t amount) {
  if (index == kNone || amount == 0) return {};
  const std::string add =
      fmt::format("signal({}, {})", state_.semaphore(site.kernel_index, index, rank, amount), amount);
  if (site.kernel.semaphores[index].lifetime == Lifetime::persistent) return {add};
  return {fmt::format("assert(inside[{}])", rank), add};
}

/// All units but the last are added at the start. No schedule is lost, because a lane may always wait longer.
Statements OpTranslator::issue_dma(const Site& site) {
  const Region& destination = site.lane.writes(site.op)[0];
  const std::int64_t length = site.kernel.length(destination);
  const Statements issued{announce(site.lane.rank, site.text)};
  if (length == 0) return issued;
  const auto read_units = [&](std::int64_t n) { return add_to_semaphore(site, site.op.second, site.lane.rank, n); };
  const auto write_units = [&](std::int64_t n) { return add_to_semaphore(site, site.op.object, destination.rank, n); };
  const std::size_t id = transfers_.size();
  const auto event = [&](std::string_view what) {
    return Statements{fmt::format("printf(\"DMA {} of rank {} {}\\n\")", id, site.lane.rank, what)};
  };
  const Access read = access(site, site.lane.reads(site.op), {});
  const Access write = access(site, {}, site.lane.writes(site.op));
  transfers_.push_back(
      {site.text, event("starts") + read.begin + write.begin + read_units(length - 1) + write_units(length - 1),
       event("has read") + read.end + read_units(1), event("has written") + write.end + write_units(1)});
  return issued + Statements{fmt::format("issue({0}, start_dma{0})", id)};
}

std::vector<Statements> OpTranslator::access_steps(const Site& site) {
  const Op& op = site.op;
  std::string guard;
  Statements checks, moves;
  if (op.kind == OpKind::recv) {
    const std::string channel = state_.channel(op.peer, site.lane.rank, op.object);
    const std::vector<std::int64_t>& lengths = sent_[channel];
    const std::size_t position = received_[channel]++;
    if (position < lengths.size() && lengths[position] != op.amount) checks.emplace_back("assert(!LENGTH_MISMATCH)");
    guard = channel + " > 0";
    moves.push_back(channel + "--");
  }
  if (op.kind == OpKind::send || (op.kind == OpKind::recv && op.forward_peer != kNoRank)) {
    const std::string channel = op.kind == OpKind::send ? state_.channel(site.lane.rank, op.peer, op.object)
                                                        : state_.channel(site.lane.rank, op.forward_peer, op.second);
    guard += fmt::format("{}{} < depth", guard.empty() ? "" : " && ", channel);
    moves.push_back(channel + "++");
  }
  const Access memory = access(site, site.lane.reads(op), site.lane.writes(op));
  const Statements begin = (guard.empty() ? Statements{} : Statements{guard}) +
                           Statements{announce(site.lane.rank, site.text)} + checks + memory.begin;
  if (memory.end.empty()) return {begin + moves};
  return {begin, memory.end + moves + Statements{announce(site.lane.rank, fmt::format("{} ends", name_of(op.kind)))}};
}

std::vector<Statements> OpTranslator::steps_of(const Site& site) {
  const Op& op = site.op;
  const int rank = site.lane.rank;
  const std::string event = announce(rank, site.text);
  switch (op.kind) {
    case OpKind::signal: return {Statements{event} + add_to_semaphore(site, op.object, op.peer, op.amount)};
    case OpKind::wait: {
      // No semaphore reaches the largest int, so a larger amount blocks just the same.
      const std::int64_t amount = std::min<std::int64_t>(op.amount, std::numeric_limits<std::int32_t>::max());
      const std::string semaphore = state_.semaphore(site.kernel_index, op.object, rank);
      return {{fmt::format("{}({}, {})", op.consume ? "wait" : "watch", semaphore, amount), event}};
    }
    case OpKind::set:
      return {{event, fmt::format("set({}, launch[{}])", state_.flag(site.kernel_index, op.object, op.peer), rank)}};
    case OpKind::await:
      return {{fmt::format("{} >= launch[{}]", state_.flag(site.kernel_index, op.object, rank), rank), event}};
    case OpKind::dma: return {issue_dma(site)};
    default: return access_steps(site);
  }
}

std::string OpTranslator::translate(int kernel_index, const Lane& lane, const Op& op) {
  const Kernel& kernel = program_[kernel_index];
  const bool exists = in_bounds(kernel, lane, op);
  const std::string what = exists ? plain(op_text(kernel, lane, op)) : std::string(name_of(op.kind));
  const Site site{kernel_index, kernel, lane, op, fmt::format("{}: {}", plain(kernel.where(lane, op)), what)};
  std::string text = fmt::format("    /* {} */\n", site.text);
  const Statements refused{announce(lane.rank, site.text), "assert(!OUT_OF_BOUNDS)"};
  for (const Statements& statements : exists ? steps_of(site) : std::vector<Statements>{refused}) {
    text += fmt::format("    {};\n", step(statements, 4));
  }
  return text;
}

}  // namespace interlock::promela
