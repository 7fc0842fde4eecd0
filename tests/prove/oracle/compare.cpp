#include "oracle/compare.hpp"

#include <fmt/core.h>

#include "interlock/report.hpp"
#include "oracle/explorer.hpp"

namespace interlock::oracle {
namespace {

std::string listing(const Case& tried) {
  std::string text = fmt::format("{} launches of:\n", tried.launches);
  for (const Kernel& kernel : tried.program) {
    text += fmt::format("kernel with channels of {};", kernel.channel_depth);
    const auto owned = [](Lifetime lifetime) { return lifetime == Lifetime::launch ? " (launch-owned)" : ""; };
    for (const Buffer& each : kernel.buffers)
      text += fmt::format(" {}{}{}", each.name, each.start_value ? " (filled)" : "", owned(each.lifetime));
    for (const Semaphore& each : kernel.semaphores)
      text += fmt::format(" {}={}{}", each.name, each.initial, owned(each.lifetime));
    for (const Lane& lane : kernel.lanes) {
      text += fmt::format("\n  a lane of rank {}", lane.rank);
      for (const Op& op : lane.ops) text += fmt::format("\n    {} [{}]", describe_op(kernel, lane, op), op.second);
    }
    text += "\n";
  }
  return text;
}

Spot spot_of(const Place& place) { return {place.launch, place.lane, place.lane == kNone ? place.rank : place.op}; }

std::string compare_kinds(const Report& report, const Exploration& truth) {
  std::set<FindingKind> reported;
  for (const Finding& finding : report.findings) reported.insert(finding.kind);
  // What is written outside its launch has no defined value, and a wrong sum has no order worth comparing.
  const auto exempt = [&](FindingKind kind) {
    const bool value =
        kind == FindingKind::uninitialized || kind == FindingKind::wrong_result || kind == FindingKind::rank_divergent;
    if (kind == FindingKind::writes_input) return truth.kinds.contains(FindingKind::deadlock);
    if (kind == FindingKind::rank_divergent &&
        (truth.kinds.contains(FindingKind::wrong_result) || truth.unknown_result))
      return true;
    return value && truth.kinds.contains(FindingKind::outside_kernel);
  };
  for (const FindingKind kind : reported) {
    if (!truth.kinds.contains(kind) && !exempt(kind)) return fmt::format("a false {}", name_of(kind));
  }
  if (reported.contains(FindingKind::deadlock) || reported.contains(FindingKind::race)) return {};
  for (const FindingKind kind : truth.kinds) {
    if (!reported.contains(kind) && !exempt(kind)) return fmt::format("a missed {}", name_of(kind));
  }
  const bool clean = reported.size() == reported.count(FindingKind::rank_divergent);
  if (clean && (report.verdict == Verdict::undecided) != truth.unknown_result) return "a wrong verdict";
  return {};
}

/// Whether the timeline of a race has its first access held and its second running.
bool draws_race(const Case& tried, const Finding& race) {
  int shown = 0;
  for (const Timeline::Event& event : timeline(tried.program, {.witness = &race}).events) {
    if (event.kind == Timeline::Kind::held && event.place == race.sites[0].place) shown |= 1;
    if (event.kind != Timeline::Kind::stuck && event.place == race.sites[1].place) shown |= 2;
  }
  return shown == 3;
}

std::string compare(const Case& tried, const Report& report, std::size_t most_states, Tally& tally) {
  const std::optional<Exploration> truth = explore(tried.program, tried.launches, most_states);
  ++tally[truth ? std::string(name_of(report.verdict)) : "too large"];
  if (!truth) return {};
  if (std::string fault = compare_kinds(report, *truth); !fault.empty()) return fault;
  if (report.states > 0) ++tally["searched"];
  for (const Finding& finding : report.findings) {
    ++tally[std::string(name_of(finding.kind))];
    if (finding.kind != FindingKind::race) continue;
    if (!truth->races.contains({spot_of(finding.sites[0].place), spot_of(finding.sites[1].place)}))
      return "a false pair";
    if (!draws_race(tried, finding)) return "a timeline without the race";
  }
  if (report.verdict != Verdict::proved || tried.launches == 1 || report.states > 0) return {};
  ++tally[report.covers_any_launches ? "any launches" : "only those launches"];
  if (!report.covers_any_launches) return {};
  if (prove(tried.program, {.launches = 12}).verdict != Verdict::proved) return "a defect in 12 launches";
  const std::optional<Exploration> longer = explore(tried.program, tried.launches + 2, most_states);
  if (longer) ++tally["explored further"];
  return longer && longer->kinds != truth->kinds ? "a defect in two more launches" : "";
}

}  // namespace

std::string disagreement(const Case& tried, const Report& report, std::size_t most_states, Tally& tally) {
  const std::string fault = compare(tried, report, most_states, tally);
  return fault.empty() ? fault
                       : fmt::format("{} in {}{}", fault, listing(tried), to_text(report, {.quote_source = false}));
}

}  // namespace interlock::oracle
