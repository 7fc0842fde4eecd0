// interlock._core.tile: tile programs, with the user's line passed in by interlock.tile.
#include "interlock/tile.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "endpoint.hpp"
#include "interlock/tile_runner.hpp"
#include "support/error.hpp"

namespace nb = nanobind;

namespace interlock::python {
namespace {

using TileLine = std::pair<std::string, int>;
using TileValue = std::variant<tile::Tensor, std::int64_t, std::uint64_t, double>;
using TileSizes = std::vector<std::int64_t>;
using TileArray = std::tuple<std::uintptr_t, TileSizes, std::string>;

Source at_line(const TileLine& line) { return {line.first, line.second}; }

tile::Operand tile_operand(const TileValue& value, const TileLine& line) {
  return std::visit([&](const auto& held) { return tile::Operand(held, at_line(line)); }, value);
}

void bind_tile_index(nb::module_& module) {
  using tile::Index;
  nb::class_<Index>(module, "Index")
      .def(nb::init<std::int64_t>())
      .def("constant", &Index::constant)
      .def("text", &Index::text)
      .def("add", [](const Index& a, const Index& b) { return a + b; })
      .def("subtract", [](const Index& a, const Index& b) { return a - b; })
      .def("multiply", [](const Index& a, const Index& b) { return a * b; })
      .def("divide", [](const Index& a, const Index& b) { return a / b; })
      .def("remainder", [](const Index& a, const Index& b) { return a % b; })
      .def("minimum", [](const Index& a, const Index& b) { return minimum(a, b); })
      .def("maximum", [](const Index& a, const Index& b) { return maximum(a, b); })
      .def("equal", [](const Index& a, const Index& b) { return equal(a, b); })
      .def("less", [](const Index& a, const Index& b) { return less(a, b); });
}

void bind_tile_tensor(nb::module_& module) {
  using namespace tile;
  nb::class_<Tensor>(module, "Tensor")
      .def("shape", [](const Tensor& t) { return t.shape(); })
      .def("type", [](const Tensor& t) { return name_of(t.type()); })
      .def("view", [](const Tensor& t, const Shape& shape, const Shape& offsets,
                      const TileLine& line) { return t.view(shape, offsets, at_line(line)); })
      .def("select", [](const Tensor& t, int dimension, const Index& index,
                        const TileLine& line) { return t.select(dimension, index, at_line(line)); })
      .def("assign",
           [](const Tensor& t, const TileValue& value, const TileLine& line) { t.assign(tile_operand(value, line)); })
      .def("cast", [](const Tensor& t, std::string_view type,
                      const TileLine& line) { return cast(t, parse_data_type(type), at_line(line)); })
      .def("put", [](const Tensor& from, const Tensor& to, const Index& peer,
                     const TileLine& line) { put(from, to, peer, at_line(line)); })
      .def("all_reduce", [](const Tensor& t, std::string_view op,
                            const TileLine& line) { return all_reduce(t, parse_reduce_op(op), at_line(line)); })
      .def("reduce_scatter", [](const Tensor& t, std::string_view op,
                                const TileLine& line) { return reduce_scatter(t, parse_reduce_op(op), at_line(line)); })
      .def("all_gather", [](const Tensor& t, const TileLine& line) { return all_gather(t, at_line(line)); })
      .def("all_to_all", [](const Tensor& t, const TileLine& line) { return all_to_all(t, at_line(line)); })
      .def("broadcast",
           [](const Tensor& t, const Index& root, const TileLine& line) { return broadcast(t, root, at_line(line)); });
  module.def(
      "matmul",
      [](const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b, const std::optional<Tensor>& bias,
         const TileLine& line) {
        return matmul(a, b, {transpose_a, transpose_b, bias}, at_line(line));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  const auto element_wise = [&](const char* name, Tensor (*function)(const Operand&, const Operand&)) {
    module.def(name, [function](const TileValue& left, const TileValue& right, const TileLine& line) {
      return function(tile_operand(left, line), tile_operand(right, line));
    });
  };
  element_wise("add", tile::operator+);
  element_wise("subtract", tile::operator-);
  element_wise("multiply", tile::operator*);
  element_wise("minimum", minimum);
  element_wise("maximum", maximum);
  nb::class_<tile::Semaphore>(module, "Semaphore")
      .def("signal", [](const tile::Semaphore& s, const Index& peer, const Index& amount,
                        const TileLine& line) { s.signal(peer, amount, at_line(line)); })
      .def("wait",
           [](const tile::Semaphore& s, const Index& amount, const TileLine& line) { s.wait(amount, at_line(line)); });
}

void bind_tile_program(nb::module_& module) {
  using tile::Index;
  using tile::Shape;
  using Self = tile::Program;
  nb::class_<Self> program(module, "Program");
  for (const auto& [name, declare] :
       {std::pair("inout", &Self::inout), std::pair("output", &Self::output), std::pair("scratch", &Self::scratch)}) {
    program.def(name, [member = declare](Self& p, const std::string& label, const Shape& shape, std::string_view type,
                                         const TileLine& line) {
      return (p.*member)(label, shape, parse_data_type(type), at_line(line));
    });
  }
  program.def(nb::init<std::string>())
      .def("dynamic", &Self::dynamic)
      .def("rank", &Self::rank)
      .def("ranks", &Self::ranks)
      .def("semaphore", &Self::semaphore)
      .def("full", [](Self& p, const Shape& shape, const TileValue& value, std::string_view type,
                      const TileLine& line) { return p.full(shape, tile_operand(value, line), parse_data_type(type)); })
      .def("set_matrix_tiles",
           [](Self& p, std::int64_t m, std::int64_t k, std::int64_t n, const TileLine& line) {
             p.set_matrix_tiles({m, k, n}, at_line(line));
           })
      .def("set_vector_tiles",
           [](Self& p, const TileSizes& sizes, const TileLine& line) { p.set_vector_tiles(sizes, at_line(line)); })
      .def("begin_loop", [](Self& p, const Index& begin, const Index& end, const Index& step,
                            const TileLine& line) { return p.begin_loop(begin, end, step, at_line(line)); })
      .def("end_loop",
           [](Self& p, const Index& variable, const TileLine& line) { p.end_loop(variable, at_line(line)); })
      .def("parameters",
           [](const Self& p, int ranks, const std::vector<TileSizes>& shapes) {
             std::vector<std::tuple<TileSizes, std::string_view, bool>> list;
             for (const tile::TensorInfo& info : p.parameters(ranks, p.infer_sizes(shapes)))
               list.emplace_back(info.shape, name_of(info.type), info.written);
             return list;
           })
      .def(
          "lower",
          [](const Self& p, int ranks, const std::vector<TileSizes>& shapes) {
            return p.lower(ranks, p.infer_sizes(shapes)).kernel;
          },
          nb::call_guard<nb::gil_scoped_release>());
}

void run_tile_program(tile::Runner& runner, const std::vector<TileArray>& given, int threads) {
  std::vector<tile::Array> arrays;
  arrays.reserve(given.size());
  for (const auto& [address, shape, type] : given)
    arrays.push_back({reinterpret_cast<const void*>(address), shape, parse_data_type(type)});
  runner.run(arrays, threads);
}

}  // namespace

void bind_tile(nb::module_& module) {
  using communicating::Endpoint;
  bind_tile_index(module);
  bind_tile_tensor(module);
  bind_tile_program(module);
  module.def("type_name", [](std::string_view type) { return name_of(parse_data_type(type)); });
  module.def("operator_name", [](std::string_view op) { return name_of(parse_reduce_op(op)); });
  nb::class_<tile::Runner>(module, "Runner")
      .def(nb::init<tile::Program>())
      .def("__init__", [](tile::Runner* self, const tile::Program& program,
                          Endpoint& endpoint) { new (self) tile::Runner(program, *endpoint.open()); })
      .def("run_on",
           [](tile::Runner& runner, Endpoint& endpoint, const std::vector<TileArray>& arrays, int threads) {
             endpoint.use([&](Communicator&) { run_tile_program(runner, arrays, threads); });
           })
      .def("run", run_tile_program, nb::call_guard<nb::gil_scoped_release>())
      .def("lowerings", &tile::Runner::lowerings);
}

}  // namespace interlock::python
