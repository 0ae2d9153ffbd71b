// The kernel module, built once for each instruction set.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "attention/masses.h"
#include "attention/move.h"
#include "matrix/catalog.h"
#include "matrix/shelved.h"
#include "ops/ops.h"
#include "runtime/bandwidth.h"
#include "sampling/outputs.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace STRETTO_NS {
namespace {

using FloatRows = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using WeightArray = nb::ndarray<const uint8_t, nb::ndim<3>, nb::device::cpu>;  // group, row, byte
using ByteRows = nb::ndarray<nb::numpy, uint8_t, nb::ndim<2>>;
template <class Element>
using Table = nb::ndarray<const Element, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Copies = std::vector<std::pair<int, int>>;

// Reads the fields of a Python tuple, in their order.
template <class... Fields>
void unpack(nb::handle tuple, Fields&... fields) {
  size_t index = 0;
  ((fields = nb::cast<Fields>(nb::borrow<nb::tuple>(tuple)[index++])), ...);
}

// Cuts a tree into spans wherever a row does not follow the one before it.
void add_tree(Span tree, const std::vector<int>& parents, std::vector<Span>& spans) {
  require(parents.size() + 1 == tree.tokens.size() && tree.outputs == tree.size(),
          "a draft needs a parent and an output for each token");
  const std::vector<int> tokens = std::exchange(tree.tokens, {});
  std::vector<int> positions{tree.start};
  tree.drafted = true, tree.outputs = 0;
  for (int row = 0; row < int(tokens.size()); row++) {
    const int parent = row ? parents[row - 1] : -1;
    require(row == 0 || (parent >= 0 && parent < row), "a parent comes after its child");
    if (row) positions.push_back(positions[parent] + 1);
    if (row == 0 || parent != row - 1) {
      spans.push_back(tree);
      spans.back().start = positions[row], spans.back().fork = row ? row - parent : 0;
    }
    spans.back().tokens.push_back(tokens[row]), spans.back().outputs++;
  }
}

// Without a conversion, so that the data is the caller's own. Null for None.
template <class Element>
const Element* table_of(nb::handle array, size_t rows, size_t columns) {
  if (array.is_none()) return nullptr;
  const auto table = nb::cast<Table<Element>>(array, false);
  require(table.shape(0) == rows && table.shape(1) == columns, "a given array has the wrong shape");
  return table.data();
}

void add_given(nb::tuple fields, Span& span) {
  Given& given = span.given;
  given.width = int(nb::cast<Table<float>>(fields[0], false).shape(1));
  given.values = table_of<float>(fields[0], std::ranges::count(span.tokens, kGiven), given.width);
  given.places = table_of<int>(fields[1], span.size(), 3);
  given.sights = table_of<int>(fields[2], span.size(), 2);
  for (int i = 0; given.sights && i < span.size(); i++) {
    const int *own = given.sights + 2 * i, *before = i ? own - 2 : own, position = span.start + i;
    require(own[0] >= 0 && own[0] <= position && position < own[1] && own[1] < 1 << 30 &&
                before[0] <= own[0] && before[1] <= own[1],
            "a token must see itself, and sights must not move back");
  }
}

void add_resident(nb::handle fields, Span& span) {
  std::vector<int> chosen, stressed;
  int recent;
  unpack(fields, chosen, recent, stressed, span.stress);
  require(!chosen.empty() && chosen.front() == 0 && chosen.back() < recent &&
              std::ranges::adjacent_find(chosen, std::greater_equal()) == chosen.end() &&
              recent <= std::min(span.start / kPageTokens, int(span.pages.size())),
          "resident pages must ascend from the first to the span's own");
  for (const int index : chosen) span.resident_pages.push_back(span.pages[index]);
  std::copy(span.pages.begin() + recent, span.pages.end(), back_inserter(span.resident_pages));
  span.unseen = (recent - int(chosen.size())) * kPageTokens;
  for (const int index : stressed) {
    const auto found = std::ranges::find(chosen, index);
    require(found != chosen.end(), "only resident pages can be stressed");
    span.stressed.push_back(int(found - chosen.begin()));
  }
}

void add_span(nb::handle tuple, std::vector<Span>& spans) {
  require(nb::isinstance<nb::tuple>(tuple) && nb::len(tuple) == 13, "that is not a span");
  Span span;
  nb::tuple traits;
  std::vector<int> parents;
  unpack(tuple, span.tokens, span.start, span.pages, span.outputs, span.window_pages,
         span.old_state, span.new_state, traits, span.lag, parents);
  nb::bytes steering;
  nb::tuple adapters;
  unpack(traits, span.embeds, span.stretched, span.second_segment, adapters, steering);
  span.steering = {static_cast<const float*>(steering.data()), steering.size() / sizeof(float)};
  for (const nb::handle fields : adapters) {
    AdapterUse& use = span.adapters.emplace_back();
    unpack(fields, use.adapter, use.scale, use.first_position);
  }
  if (const nb::object fields = traits[5]; !fields.is_none()) {
    Draw& draw = span.draw.emplace();
    unpack(fields, draw.key, draw.first_position, draw.top_k, draw.top_p, draw.min_p,
           draw.temperature, draw.banned);
  }
  if (const nb::object fields = tuple[10]; !fields.is_none()) {
    require(parents.empty(), "a draft has only tokens");
    add_given(nb::cast<nb::tuple>(fields), span);
  }
  if (const nb::object fields = tuple[11]; !fields.is_none()) add_resident(fields, span);
  span.watched = nb::cast<bool>(tuple[12]);
  if (parents.empty()) return spans.push_back(std::move(span));
  add_tree(std::move(span), parents, spans);
}

// All of a step in one call, so that Python gives up the GIL and takes it back only once.
nb::list run_step(Plan& plan, nb::sequence tuples, PageCache& pages, const Copies& copies,
                  PageCache& window_pages, const Copies& window_copies, const Buffer* logits,
                  int candidates) {
  std::vector<Span> spans;
  for (const nb::handle tuple : tuples) add_span(tuple, spans);
  std::vector<Output> outputs;
  {
    const nb::gil_scoped_release released;
    const Stopwatch stopwatch;
    for (const auto& [from, to] : copies) pages.copy(plan.workers(), from, to);
    for (const auto& [from, to] : window_copies) window_pages.copy(plan.workers(), from, to);
    if (!spans.empty()) {
      const Step& step = plan.run(std::move(spans));
      if (logits) outputs = select_outputs(step, *logits, candidates);
    }
    plan.seconds += stopwatch.seconds();
  }
  nb::list rows;
  for (const auto& [best, drawn] : outputs) {
    rows.append(nb::make_tuple(best.tokens, best.logits, best.log_total, drawn));
  }
  return rows;
}

void accept_rows(Plan& plan, const std::vector<int>& rows) {
  const nb::gil_scoped_release released;
  const Stopwatch stopwatch;
  for (const int row : rows) plan.accept(row);
  plan.seconds += stopwatch.seconds();
}

void move_pages(PageCache& cache, Workers& workers, int layer, nb::tuple fields, int width,
                std::vector<float> frequencies, bool adjacent) {
  Move move;
  unpack(fields, move.sources, move.targets, move.turns);
  const nb::gil_scoped_release released;
  move_layer(workers, cache, layer, move, {width, std::move(frequencies), adjacent});
}

void measure_pages(PageCache& cache, Workers& workers, int layer, Table<float> queries,
                   const std::vector<int>& pages, Table<int> seen, FloatRows out) {
  const size_t count = queries.shape(0), size = cache.layer(layer).key_size;
  require(queries.shape(1) == size && seen.shape(0) && count % seen.shape(0) == 0 &&
              seen.shape(1) == pages.size() && out.shape(0) == count &&
              out.shape(1) == pages.size(),
          "shapes differ");
  const Look look{queries.data(), int(seen.shape(0)), int(count / seen.shape(0)), seen.data()};
  const nb::gil_scoped_release released;
  page_masses(workers, cache, layer, look, pages, out.data());
}

void adopt_memory(PageCache& cache, nb::ndarray<uint8_t, nb::ndim<2>, nb::c_contig> memory) {
  require(memory.shape(1) == cache.page_bytes(), "the rows are not pages");
  cache.adopt(reinterpret_cast<std::byte*>(memory.data()), int(memory.shape(0)));
}

ByteRows page_memory(PageCache& cache) {
  return ByteRows(cache.data(), {size_t(cache.pages()), cache.page_bytes()});
}

ByteRows state_memory(StateCache& cache) {
  return ByteRows(cache.data(), {size_t(cache.count()), cache.state_bytes()});
}

void read_rows(const Buffer& buffer, int first, FloatRows to) {
  require(first >= 0 && first + to.shape(0) <= size_t(buffer.rows()) &&
              int(to.shape(1)) == buffer.width(),
          "no such rows");
  for (size_t row = 0; row < to.shape(0); row++) {
    std::copy_n(buffer.row(first + int(row)), buffer.width(), &to(row, 0));
  }
}

MatrixSource to_source(const WeightArray& array) {
  require((array.shape(2) == 1 || array.stride(2) == 1) && array.stride(0) >= 0 &&
              (array.shape(1) == 1 || size_t(array.stride(1)) == array.shape(2)),
          "the rows are not contiguous");
  return {reinterpret_cast<const std::byte*>(array.data()), array.shape(0), array.shape(1),
          array.shape(2), size_t(array.stride(0))};
}

void pack_matrix(Matrix* self, Workers& workers, Arena& arena, std::string_view format, int columns,
                 const WeightArray& weights, const std::optional<WeightArray>& gate) {
  const nb::gil_scoped_release released;
  new (self) Matrix(workers, arena, format, columns, to_source(weights),
                    gate ? std::optional(to_source(*gate)) : std::nullopt);
}

void bind_storage(nb::module_& module) {
  nb::class_<Arena>(module, "Arena")
      .def(nb::init<>())
      .def("commit_ahead", &Arena::commit_ahead)
      .def("stop_committing", &Arena::stop_committing);
  nb::class_<Buffer>(module, "Buffer").def(nb::init<int>()).def("read_rows", read_rows);
  nb::class_<Matrix>(module, "Matrix")
      .def("__init__", pack_matrix, "workers"_a, "arena"_a, "format"_a, "columns"_a, "weights"_a,
           "gate"_a.none());
  nb::class_<File>(module, "File").def(nb::init<int>());
  nb::class_<FileSource>(module, "FileSource")
      .def(nb::init<std::shared_ptr<File>, size_t, size_t>());
  nb::class_<ShelvedMatrix, Matrix>(module, "ShelvedMatrix")
      .def(nb::init<Workers&, Arena&, std::string_view, int, size_t, size_t,
                    std::vector<FileSource>, const std::vector<int>&, int>())
      .def("precede", &ShelvedMatrix::precede)
      .def_ro("choices", &ShelvedMatrix::choices)
      .def_ro("cold_choices", &ShelvedMatrix::cold_choices);
  nb::class_<PageCache>(module, "PageCache")
      .def(nb::init<std::string_view, std::string_view>())
      .def("add_layer", &PageCache::add_layer)
      .def("allocate", &PageCache::allocate)
      .def("adopt", adopt_memory, "memory"_a.noconvert(), nb::keep_alive<1, 2>())
      .def("move", move_pages)
      .def("masses", measure_pages)
      .def("memory", page_memory, nb::rv_policy::reference_internal)
      .def_prop_ro("page_bytes", &PageCache::page_bytes);
  nb::class_<StateCache>(module, "StateCache")
      .def(nb::init<>())
      .def("add_part", &StateCache::add_part)
      .def("allocate", &StateCache::allocate)
      .def("memory", state_memory, nb::rv_policy::reference_internal)
      .def_prop_ro("state_bytes", &StateCache::state_bytes);
}

void bind_ops(nb::module_& module) {
  nb::enum_<Activation>(module, "Activation")
      .value("NONE", Activation::kNone)
      .value("SILU", Activation::kSilu)
      .value("GELU", Activation::kGelu)
      .value("GELU_TANH", Activation::kGeluTanh)
      .value("SIGMOID", Activation::kSigmoid)
      .value("SOFTPLUS", Activation::kSoftplus)
      .value("TANH", Activation::kTanh)
      .value("CLAMPED_SILU", Activation::kClampedSilu);
  nb::enum_<Lookup>(module, "Lookup")
      .value("TOKEN", Lookup::kToken)
      .value("NEAREST_TOKEN", Lookup::kNearestToken)
      .value("POSITION", Lookup::kPosition)
      .value("SEGMENT", Lookup::kSegment);
  nb::class_<Op>(module, "Op");
  nb::class_<Projection>(module, "Projection")
      .def(nb::init<MatrixPtr, Values, Values, float, Activation, BufferPtr, BufferPtr>(),
           "matrix"_a, "bias"_a, "gate_bias"_a, "scale"_a, "activation"_a, "residual"_a.none(),
           "out"_a);
  nb::class_<Sight>(module, "Sight").def(nb::init<int, bool, int, bool, int>());
  nb::class_<Routing>(module, "Routing").def(nb::init<int, bool, bool, int, int, Values, Values>());

  module.def("project", project);
  module.def("attend", attend, "queries"_a, "store"_a.none(), "cache"_a, "layer"_a, "sight"_a,
             "scale"_a, "sinks"_a, "out"_a);
  module.def("store", store_rows);
  module.def("previous", previous, "x"_a.none(), "cache"_a, "layer"_a, "out"_a);
  module.def("convolution_floats", convolution_floats);
  module.def("delta_rule_floats", delta_rule_floats);
  module.def("convolve", convolve);
  module.def("delta_rule", delta_rule);
  module.def("embed", embed);
  module.def("normalize", normalize);
  module.def("activate", activate_rows, "x"_a, "activation"_a, "factor"_a.none(), "out"_a);
  module.def("given", given);
  module.def("inject", inject);
  module.def("clamp", clamp);
  module.def("add", add);
  module.def("scale", scale);
  module.def("columns", columns);
  module.def("steer", steer);
  module.def("rotary_angles", rotary_angles);
  module.def("rotate", rotate);
  module.def("output_rows", output_rows);
  module.def("watch", watch);
  module.def("predicting_rows", predicting_rows);
  module.def("rows_by_origin", rows_by_origin);
  module.def("adapted_rows", adapted_rows);
  module.def("split_heads", split_heads);
  module.def("join_heads", join_heads);
  module.def("combine", combine, "x"_a, "residual"_a.none(), "out"_a);
  module.def("route", route);
}

void bind(nb::module_& module) {
  nb::list formats;
  for (const FormatKernels* kernels : kFormats) formats.append(kernels->name);
  module.attr("FORMATS") = nb::tuple(formats);
  module.attr("PAGE_TOKENS") = kPageTokens;
  module.attr("LARGEST_HEAD") = kLargestHead;
  module.attr("MOST_TAPS") = kMostTaps;

  nb::class_<Workers>(module, "Workers").def(nb::init<int>());
  nb::class_<BandwidthProbe>(module, "BandwidthProbe")
      .def(nb::init<std::shared_ptr<Workers>, size_t>())
      .def("measure", &BandwidthProbe::bytes_per_second, nb::call_guard<nb::gil_scoped_release>());
  bind_storage(module);
  bind_ops(module);
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<std::shared_ptr<Workers>, std::vector<OpPtr>>())
      .def("run", run_step, "spans"_a, "pages"_a, "copies"_a, "window_pages"_a, "window_copies"_a,
           "logits"_a.none(), "candidates"_a)
      .def("accept", accept_rows)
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
