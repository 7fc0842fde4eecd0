#include "interlock/check.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "algorithms/source.hpp"
#include "interlock/convert.hpp"
#include "interlock/html.hpp"
#include "interlock/report.hpp"

namespace interlock::python {
namespace {

struct Checked {
  KernelSource source;
  CheckResult result;

  // The program that the first finding is in, with only its own findings.
  std::string page() const {
    const std::size_t variant = result.variants.empty() ? 0 : result.variants[0];
    Report report = result.report;
    for (std::size_t index = result.variants.size(); index-- > 0;) {
      if (result.variants[index] != variant)
        report.findings.erase(report.findings.begin() + static_cast<std::ptrdiff_t>(index));
    }
    return to_html(source.to_check[variant].build(), report);
  }
};

Checked check_source(const KernelSource& source, int launches, bool strict) {
  ProveOptions options{.launches = launches, .strict = strict};
  options.progress = [](const Progress&) {
    const nanobind::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  };
  const nanobind::gil_scoped_release released;
  return {source, check(source, options)};
}

std::string export_source(const KernelSource& source, std::string_view format, int launches) {
  return export_kernel(source, parse_export_format(format), {.launches = launches}).text;
}

}  // namespace

void bind_check(nanobind::module_& module) {
  using Unlocked = nanobind::call_guard<nanobind::gil_scoped_release>;
  nanobind::class_<KernelSource>(module, "Source")
      .def_ro("name", &KernelSource::name)
      .def_ro("ranks", &KernelSource::ranks)
      .def("export", export_source, Unlocked());
  module.def("source_of_program",
             [](Program program, std::string name) { return source_of(std::move(program), std::move(name)); });
  module.def("source_of_builtin",
             [](std::string_view name, int ranks) { return source_of(find_algorithm(name), {.ranks = ranks}); });
  module.def(
      "source_of_file", [](const std::string& path) { return read_kernel_file(path); }, Unlocked());

  nanobind::class_<Checked>(module, "Checked")
      .def("to_json", [](const Checked& self) { return to_json(self.result.report); })
      .def("to_text", [](const Checked& self) { return to_text(self.result.report); })
      .def("summary", [](const Checked& self) { return summary(self.result.report); })
      .def("to_html", &Checked::page, Unlocked());
  module.def("check", check_source);
  module.def("summarize", [](const std::vector<const Checked*>& sweep) {
    std::vector<Report> reports;
    reports.reserve(sweep.size());
    for (const Checked* checked : sweep) reports.push_back(checked->result.report);
    return summary(reports);
  });
}

}  // namespace interlock::python
