#include "report/tracing.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "interlock/trace.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"
#include "trace/session.hpp"

namespace interlock {
namespace {

constexpr std::int64_t kDefaultTraceEvents = 1 << 16;
constexpr std::int64_t kFewestTraceEvents = 16;
constexpr std::int64_t kMostTraceEvents = 1 << 24;

TraceFormat trace_format_named(std::string_view name, std::string_view setting) {
  constexpr std::string_view names[] = {"perfetto", "pypto"};
  const std::string plain = lowercase(trim(name));
  if (plain == names[0]) return TraceFormat::perfetto;
  if (plain == names[1]) return TraceFormat::pypto;
  reject("{}no trace format is named '{}'; {}", setting, name, suggest(plain, names));
}

std::size_t trace_capacity(const TraceOptions& options) {
  if (options.events_per_thread != 0) {
    return parse_integer(std::to_string(options.events_per_thread), "a trace's events per thread", kFewestTraceEvents,
                         kMostTraceEvents);
  }
  const auto text = environment("INTERLOCK_TRACE_EVENTS");
  return text ? parse_integer(*text, "INTERLOCK_TRACE_EVENTS", kFewestTraceEvents, kMostTraceEvents)
              : kDefaultTraceEvents;
}

// A folder that cannot be written is refused now, not after the job has run.
std::string prepare_trace_folder(const std::string& folder) {
  if (folder.empty()) reject("the trace folder's name is empty");
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(folder) / trace::kPartsFolder, error);
  const std::filesystem::path path = error ? std::filesystem::path() : std::filesystem::canonical(folder, error);
  if (!error && access(path.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) reject("cannot write a trace into '{}': {}; name a folder that you can write to", folder, error.message());
  return path.string();
}

}  // namespace

TraceFormat parse_trace_format(std::string_view name) { return trace_format_named(name, ""); }

void start_trace(const std::string& folder, const TraceOptions& options) {
  const std::size_t capacity = trace_capacity(options);
  trace::start({prepare_trace_folder(folder), capacity, [](const std::string&) {}});
}

void stop_trace() { trace::stop(); }
void flush_trace() { trace::write(); }
void pause_trace(bool paused) { trace::set_paused(paused); }

std::optional<std::string> trace_folder() {
  report::follow_trace_environment();
  return trace::folder();
}

void report::follow_trace_environment() {
  if (const auto folder = environment("INTERLOCK_TRACE"); folder && !trace::folder()) start_trace(*folder);
}

}  // namespace interlock
