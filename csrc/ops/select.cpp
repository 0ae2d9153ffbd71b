// Ops that select rows, without copying them, and ops that bring the results back.
#include "ops/each_row.h"
#include "ops/ops.h"

namespace STRETTO_NS {
namespace {

// The rows of `x` for which weigh(row of the step) is not zero, in the groups that they are in.
template <class Weigh>
OpPtr filter(BufferPtr x, BufferPtr out, Weigh weigh) {
  require(x->width() == out->width(), "widths differ");
  return make_op(
      [=, rows = RowSet(), picks = std::vector<RowSet::Pick>()](const Step& step) mutable {
        const RowSet& parent = x->row_set();
        picks.clear();
        for (int row = 0; row < parent.size(); row++) {
          if (const float weight = weigh(step.origin(parent, row))) {
            picks.push_back({row, parent.pick(row).group, weight});
          }
        }
        rows.select(parent, picks, parent.groups());
        out->view(rows, [&](int row) { return x->row(rows.pick(row).source); });
      });
}

const RowSet& parent_rows(const Buffer& x) {
  require(x.row_set().parent(), "the rows were not selected from others");
  return *x.row_set().parent();
}

}  // namespace

OpPtr output_rows(BufferPtr x, BufferPtr out) {
  require(x->width() == out->width(), "widths differ");
  return make_op([=](const Step& step) {
    out->view(step.outputs, [&](int row) {
      const int index = step.index_in(x->row_set(), step.outputs.origin(row));
      require(index >= 0, "an output is not among the rows");
      return x->row(index);
    });
  });
}

OpPtr predicting_rows(BufferPtr x, BufferPtr out) {
  return filter(x, out, [](const Row& row) { return float(!row.span->embeds); });
}

OpPtr watch(BufferPtr x, BufferPtr out) {
  const auto outputs = std::make_shared<Buffer>(x->width());
  const auto watched = std::make_shared<Buffer>(x->width());
  const OpPtr first = output_rows(x, outputs);
  const OpPtr second = filter(outputs, watched, [](const Row& row) { return row.span->watched; });
  require(x->width() == out->width(), "widths differ");
  return make_op([=](const Step& step) {
    if (std::ranges::none_of(step.spans, &Span::watched)) return;
    first->run(step), second->run(step);
    out->copy_from(*watched);
  });
}

OpPtr rows_by_origin(BufferPtr x, bool given, BufferPtr out) {
  return filter(x, out, [=](const Row& row) { return float(bool(row.given) == given); });
}

OpPtr adapted_rows(BufferPtr x, int adapter, BufferPtr out) {
  return filter(x, out, [=](const Row& row) {
    for (const AdapterUse& use : row.span->adapters) {
      if (use.adapter == adapter && row.position >= use.first_position) return use.scale;
    }
    return 0.f;
  });
}

OpPtr split_heads(BufferPtr x, BufferPtr out) {
  const int size = out->width(), heads = x->width() / size;
  require(heads * size == x->width(), "widths differ");
  return make_op([=, rows = RowSet(), picks = std::vector<RowSet::Pick>()](const Step&) mutable {
    picks.clear();
    for (int i = 0; i < x->rows() * heads; i++) picks.push_back({i / heads, i % heads, 1});
    rows.select(x->row_set(), picks, heads);
    out->view(rows,
              [&](int row) { return x->row(rows.pick(row).source) + rows.pick(row).group * size; });
  });
}

OpPtr join_heads(BufferPtr x, BufferPtr out) {
  return make_op([=](const Step& step) {
    require(x->row_set().groups() * x->width() == out->width(), "widths differ");
    fill_rows(step, *out, parent_rows(*x), [&](int row, float* to) {
      for (const int head : x->row_set().picked_from(row)) {
        std::copy_n(x->row(head), x->width(), to + x->row_set().pick(head).group * x->width());
      }
    });
  });
}

OpPtr combine(BufferPtr x, BufferPtr residual, BufferPtr out) {
  const int width = out->width();
  require(x->width() == width && (!residual || residual->width() == width), "widths differ");
  return make_op([=](const Step& step) {
    require(!residual || &residual->row_set() == &parent_rows(*x), "rows differ");
    fill_rows(step, *out, parent_rows(*x), [&](int row, float* to) {
      residual ? std::copy_n(residual->row(row), width, to) : std::fill_n(to, width, 0.f);
      for (const int member : x->row_set().picked_from(row)) {
        const Floats weight = splat(x->row_set().pick(member).weight);
        const float* from = x->row(member);
        fill_columns(to, width, [=](int i) {
          return fma(load<Floats>(from + i), weight, load<Floats>(to + i));
        });
      }
    });
  });
}

}  // namespace STRETTO_NS
