#include "algorithms/source.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace interlock {
namespace {

/// Asks a small instance, since a large one takes seconds to build.
bool has_in_place_form(const Algorithm& algorithm) {
  if (!algorithm.collective) return false;
  try {
    const Kernel small = algorithm.build({.ranks = 2, .in_place = true});
    return std::any_of(small.buffers.begin(), small.buffers.end(),
                       [](const Buffer& buffer) { return buffer.alias && buffer.role != Role::scratch; });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

KernelSource source_of(const Algorithm& algorithm, Layout layout) {
  if (layout.root < 0 || layout.root >= layout.ranks) {
    reject("{} has ranks 0 to {} here, so {} cannot be the root", algorithm.name, layout.ranks - 1, layout.root);
  }
  KernelSource source{std::string(algorithm.name), Format::builtin, layout.ranks, algorithm.collective, layout.root};
  for (const bool in_place : {false, true}) {
    if (in_place && !has_in_place_form(algorithm)) break;
    layout.in_place = in_place;
    source.to_run.push_back({in_place, {}, [build = algorithm.build, layout] {
                               Program program;
                               program.push_back(build(layout));
                               return program;
                             }});
  }
  source.to_check = source.to_run;
  return source;
}

}  // namespace interlock
