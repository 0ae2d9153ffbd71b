// The kernel module, built once for each instruction set.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "matrix/catalog.h"
#include "ops/draw.h"
#include "ops/ops.h"
#include "runtime/bandwidth.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace STRETTO_NS {
namespace {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using FloatArray = Array<const float>;
using ByteArray = Array<const uint8_t>;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

std::vector<float> to_vector(const std::optional<FloatArray>& array) {
  if (!array) return {};
  return {array->data(), array->data() + array->size()};
}

Matrix::Bytes to_bytes(const std::optional<ByteArray>& array) {
  if (!array) return {};
  return std::as_bytes(std::span(array->data(), array->size()));
}

using SpanTuple = std::tuple<std::vector<int>, int, std::vector<int>, int>;
using DrawTuple = std::tuple<uint64_t, int, int, double, double, double, std::vector<int>>;
using CandidatesTuple = std::tuple<std::vector<int>, std::vector<float>, float, int>;

// All of a step in one call, so that Python gives up the GIL and takes it back only once.
std::vector<CandidatesTuple> run_step(Plan& plan, std::vector<SpanTuple> tuples, PageCache& cache,
                                      const std::vector<std::pair<int, int>>& copies,
                                      const Buffer& logits, int wanted,
                                      std::vector<std::optional<DrawTuple>> draws) {
  const Stopwatch stopwatch;
  require(wanted >= 0 && (draws.empty() || draws.size() == tuples.size()), "bad sampling");
  struct Output {
    std::optional<Draw> draw;
    int position, count, drawn = -1;
    Candidates best{};
  };
  std::vector<Span> spans;
  std::vector<Output> outputs;
  for (auto& [tokens, start, pages, count] : tuples) {
    std::optional<Draw> draw;
    if (!draws.empty() && draws[spans.size()]) {
      draw = std::apply([](auto&... fields) { return Draw{fields...}; }, *draws[spans.size()]);
      require(draw->top_k > 0 && draw->top_k <= kMostDrawCandidates, "bad sampling");
    }
    const int end = start + int(tokens.size());
    for (int position = std::max(end - count, start); position < end; position++) {
      outputs.push_back(
          {draw, position + 1, std::max(wanted, draw ? draw->candidates_needed() : 1)});
    }
    spans.push_back({std::move(tokens), start, std::move(pages), count});
  }
  for (const auto& [from, to] : copies) cache.copy(plan.workers(), from, to);
  plan.run(spans);

  require(int(outputs.size()) <= logits.rows(), "the plan has too few outputs");
  for (Output& output : outputs) output.best.reserve(output.count);
  plan.workers().run(int(outputs.size()), [&](int row, int) {
    Output& output = outputs[row];
    select_candidates(logits.row(row), logits.width(), output.count, output.best);
    if (output.draw) output.drawn = output.draw->choose(output.best, output.position);
    output.best.keep(wanted);
  });
  std::vector<CandidatesTuple> out;
  for (Output& output : outputs) {
    auto& [tokens, values, log_total] = output.best;
    out.emplace_back(std::move(tokens), std::move(values), log_total, output.drawn);
  }
  plan.seconds += stopwatch.seconds();
  return out;
}

void bind_storage(nb::module_& module) {
  nb::class_<Arena>(module, "Arena").def(nb::init<>());

  nb::class_<Buffer>(module, "Buffer")
      .def(nb::init<int>())
      .def("read_row", [](const Buffer& buffer, int row, Array<float> to) {
        require(row >= 0 && row < buffer.rows() && int(to.size()) == buffer.width(), "no such row");
        std::copy_n(buffer.row(row), buffer.width(), to.data());
      });

  nb::class_<Matrix>(module, "Matrix")
      .def(
          "__init__",
          [](Matrix* self, Workers& workers, Arena& arena, std::string_view format, int rows,
             int columns, const ByteArray& weights, const std::optional<ByteArray>& gate) {
            const Matrix::Bytes own = to_bytes(weights), gating = to_bytes(gate);
            nb::gil_scoped_release released;
            new (self) Matrix(workers, arena, format, rows, columns, own, gating);
          },
          "workers"_a, "arena"_a, "format"_a, "rows"_a, "columns"_a, "weights"_a, "gate"_a.none());

  nb::class_<PageCache>(module, "PageCache")
      .def(nb::init<std::string_view, std::string_view>())
      .def("add_layer", &PageCache::add_layer)
      .def("allocate", &PageCache::allocate)
      .def_prop_ro("page_bytes", &PageCache::page_bytes);
}

void bind_ops(nb::module_& module) {
  nb::class_<Op>(module, "Op");
  nb::class_<Projection>(module, "Projection")
      .def(
          "__init__",
          [](Projection* self, MatrixPtr matrix, std::optional<FloatArray> bias, BufferPtr residual,
             BufferPtr out) { new (self) Projection{matrix, to_vector(bias), residual, out}; },
          "matrix"_a, "bias"_a.none(), "residual"_a.none(), "out"_a);

  module.def("project", project);
  module.def("attend", attend);
  module.def("embed", embed);
  module.def("swiglu", swiglu);
  module.def("output_rows", output_rows);
  module.def("rotate", rotate);
  module.def("rms_norm", [](BufferPtr x, FloatArray weight, float epsilon, BufferPtr out) {
    return rms_norm(x, to_vector(weight), epsilon, out);
  });
  module.def("rotary_angles", [](FloatArray frequencies, float magnitude, BufferPtr out) {
    return rotary_angles(to_vector(frequencies), magnitude, out);
  });
}

void bind(nb::module_& module) {
  nb::list formats;
  for (const FormatKernels* kernels : kFormats) formats.append(kernels->name);
  module.attr("FORMATS") = nb::tuple(formats);
  module.attr("PAGE_TOKENS") = kPageTokens;
  module.attr("LARGEST_HEAD") = kLargestHead;

  nb::class_<Workers>(module, "Workers").def(nb::init<int>());
  nb::class_<BandwidthProbe>(module, "BandwidthProbe")
      .def(nb::init<std::shared_ptr<Workers>, size_t>())
      .def("measure", &BandwidthProbe::bytes_per_second, ReleaseGil());
  bind_storage(module);
  bind_ops(module);
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<std::shared_ptr<Workers>, std::vector<OpPtr>>())
      .def("run", run_step, ReleaseGil())
      .def_ro("seconds", &Plan::seconds);
}

}  // namespace
}  // namespace STRETTO_NS

// One more level of macro, so that the module's name is expanded before it is pasted.
#define STRETTO_DEFINE_MODULE(name) NB_MODULE(name, module)
STRETTO_DEFINE_MODULE(STRETTO_MODULE) {
  nb::set_leak_warnings(false);  // a model that is alive at exit is no leak
  STRETTO_NS::bind(module);
}
