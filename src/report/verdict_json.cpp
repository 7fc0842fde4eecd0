#include <nlohmann/json.hpp>

#include "interlock/report.hpp"

namespace interlock {
namespace {

using VerdictJson = nlohmann::ordered_json;

VerdictJson site_json(const Site& site) {
  VerdictJson json = {{"label", site.label}, {"launch", site.place.launch + 1}, {"rank", site.place.rank}};
  if (site.place.lane != kNone) json["lane"] = site.place.lane;
  if (site.place.op != kNone) json["op"] = site.place.op;
  if (!site.location.file.empty()) {
    json["file"] = site.location.file;
    json["line"] = site.location.line;
  }
  if (!site.location.scope.empty()) json["scope"] = site.location.scope;
  return json;
}

VerdictJson finding_json(const Finding& finding) {
  VerdictJson json = {{"kind", name_of(finding.kind)},
                      {"message", finding.message},
                      {"severity", finding.warning ? "warning" : "error"},
                      {"occurrences", finding.occurrences}};
  if (finding.above_bytes) json["above_bytes"] = *finding.above_bytes;
  if (const auto& region = finding.region) {
    json["region"] = {
        {"buffer", finding.buffer}, {"rank", region->rank}, {"offset", region->offset}, {"count", region->count}};
  }
  json["sites"] = VerdictJson::array();
  for (const Site& site : finding.sites) json["sites"].push_back(site_json(site));
  if (!finding.cause.empty()) json["cause"] = finding.cause;
  if (finding.cause_site) json["cause_site"] = site_json(*finding.cause_site);
  for (const Step& step : finding.schedule) {
    json["schedule"].push_back(site_json(step.site));
    if (step.skipped > 0) json["schedule"].back()["skipped"] = step.skipped;
  }
  return json;
}

}  // namespace

std::string to_json(const Report& report) {
  VerdictJson json = {{"format", "interlock-verdict"},
                      {"version", 1},
                      {"kernel", report.kernel},
                      {"ranks", report.ranks},
                      {"verdict", name_of(report.verdict)},
                      {"findings", VerdictJson::array()}};
  for (const Finding& finding : report.findings) json["findings"].push_back(finding_json(finding));
  if (!report.reason.empty()) json["reason"] = report.reason;
  json["launches"] = report.launches;
  json["covers_any_launches"] = report.covers_any_launches;
  json["values_checked"] = report.values_checked;
  if (report.collective) json["collective"] = name_of(*report.collective);
  json["ops"] = report.ops;
  if (report.states > 0) json["states"] = report.states;
  if (report.channel_depth > 0) json["channel_depth"] = report.channel_depth;
  json["assumptions"] = report.assumptions;
  json["notes"] = report.notes;
  // Names come from users' files and need not be UTF-8.
  return json.dump(-1, ' ', false, VerdictJson::error_handler_t::replace);
}

}  // namespace interlock
