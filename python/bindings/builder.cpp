// Plain numbers in and out: interlock/builder.py has the types that users see.
#include "interlock/builder.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/error.hpp"

namespace interlock::python {
namespace {

// Rank, buffer, offset, count, and the counts and strides of a box.
using PlainRegion =
    std::tuple<std::optional<int>, int, std::int64_t, std::int64_t, std::vector<std::pair<std::int64_t, std::int64_t>>>;

std::vector<Region> regions_of(KernelBuilder& builder, const std::vector<PlainRegion>& plain) {
  std::vector<Region> regions;
  for (const auto& [rank, buffer, offset, count, repeats] : plain) {
    const Region run{rank.value_or(kNoRank), buffer, offset, count};
    std::vector<Stride> dimensions;
    dimensions.reserve(repeats.size());
    for (const auto& [times, stride] : repeats) dimensions.push_back({times, stride});
    regions.push_back(dimensions.empty() ? run : builder.box(run, dimensions));
  }
  return regions;
}

template <class Enum>
Enum named(std::string_view name, Enum last) {
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    if (name_of(static_cast<Enum>(value)) == name) return static_cast<Enum>(value);
  }
  fail(ErrorCode::internal, "the Python builder used the unknown name '{}'", name);
}

Lifetime lifetime_of(bool persistent) { return persistent ? Lifetime::persistent : Lifetime::launch; }

struct PlainBuilder {
  PlainBuilder(std::string name, int ranks) : builder(std::move(name), ranks) {}

  std::tuple<int, std::int64_t, int, std::int64_t> collective(std::string_view name, std::int64_t chunks, int root,
                                                              bool in_place, std::vector<int> sources) {
    const CollectiveBuffers buffers = builder.collective(parse_collective(name), {chunks, root, in_place});
    builder.kernel().collective->sources = std::move(sources);
    return {buffers.input.index, buffers.input.chunks, buffers.output.index, buffers.output.chunks};
  }

  void append(std::size_t lane, std::string_view kind, const std::vector<PlainRegion>& reads,
              const std::vector<PlainRegion>& writes, std::optional<int> peer, std::optional<int> forward_peer,
              int object, int second, std::int64_t amount, bool consume, std::string_view file, int line) {
    const Op op{.kind = named(kind, OpKind::recv),
                .consume = consume,
                .peer = peer.value_or(kNoRank),
                .forward_peer = forward_peer.value_or(kNoRank),
                .object = object,
                .second = second,
                .amount = amount};
    lanes.at(lane).append(op, regions_of(builder, reads), regions_of(builder, writes), {file, line, {}});
  }

  KernelBuilder builder;
  std::vector<LaneBuilder> lanes;
};

}  // namespace

void bind_builder(nanobind::module_& module) {
  using nanobind::arg;
  nanobind::class_<PlainBuilder>(module, "Builder")
      .def(nanobind::init<std::string, int>())
      .def("collective", &PlainBuilder::collective)
      .def("buffer",
           [](PlainBuilder& self, std::string name, std::string_view role, std::int64_t chunks, bool persistent) {
             return self.builder.buffer({std::move(name), named(role, Role::scratch), chunks, lifetime_of(persistent)})
                 .index;
           })
      .def("semaphore",
           [](PlainBuilder& self, std::string name, std::int64_t initial, bool persistent) {
             return self.builder.semaphore(std::move(name), initial, lifetime_of(persistent)).index;
           })
      .def("flag", [](PlainBuilder& self, std::string name) { return self.builder.flag(std::move(name)).index; })
      .def("lane",
           [](PlainBuilder& self, int rank, std::string name) {
             self.lanes.push_back(self.builder.lane(rank, std::move(name)));
             return self.lanes.size() - 1;
           })
      .def("append", &PlainBuilder::append, arg(), arg(), arg(), arg(), arg().none(), arg().none(), arg(), arg(), arg(),
           arg(), arg(), arg())
      .def("build", [](PlainBuilder& self, int channel_depth) {
        // A copy, so that the lanes that Python still holds stay valid.
        Kernel kernel = self.builder.kernel();
        kernel.channel_depth = channel_depth;
        validate(kernel);
        return kernel;
      });
}

}  // namespace interlock::python
