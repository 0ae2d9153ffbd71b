// Ops in which each row is computed alone.
#include <cmath>

#include "ops/each_row.h"
#include "ops/ops.h"

namespace STRETTO_NS {
namespace {

float mean(const float* x, int count) {
  Floats sum{};
  for (int i = 0; i < count; i += kLanes) sum += load_first(x + i, count - i);
  return sum_lanes(sum)[0] / float(count);
}

}  // namespace

OpPtr embed(MatrixPtr table, Lookup by, BufferPtr out) {
  require(table->columns == out->width() && !table->gated && table->groups == 1, "widths differ");
  const auto entry = [=](const Row& row) {
    if (by == Lookup::kSegment)
      return int(row.position >= row.span->second_segment && table->rows > 1);
    if (by == Lookup::kNearestToken) return std::min(row.token, table->rows - 1);
    if (by == Lookup::kToken) return row.token;
    const Span& span = *row.span;
    return span.given.places ? span.given.places[3 * (row.position - span.start)]
                             : row.position - span.lag;
  };
  return make_op([=](const Step& step) {
    for (const Row& row : step.rows) {
      require(entry(row) >= 0 && entry(row) < table->rows,
              "a token is outside the vocabulary, or its position outside the table");
    }
    fill_rows(step, *out, step.all,
              [&](int row, float* to) { table->read_row(entry(step.rows[row]), to); });
  });
}

OpPtr given(BufferPtr out) {
  return make_op([=](const Step& step) {
    for (const Row& row : step.rows) {
      require(row.given && row.span->given.width == out->width(), "a row was not given");
    }
    fill_rows(step, *out, step.all,
              [&](int row, float* to) { std::copy_n(step.rows[row].given, out->width(), to); });
  });
}

OpPtr inject(BufferPtr x, int part) {
  require(part >= 0, "no such part");
  return make_op([=](const Step& step) {
    if (!step.has_given) return;
    const size_t width = x->width();
    each_row(step, x->rows(), [&](int index, int) {
      const Row& row = step.origin(x->row_set(), index);
      if (!row.given || (part + 1) * width > size_t(row.span->given.width)) return;
      const float* from = row.given + part * width;
      float* to = x->row(index);
      for (size_t i = 0; i < width; i++) to[i] = part ? to[i] + from[i] : from[i];
    });
  });
}

OpPtr normalize(BufferPtr x, int size, float epsilon, bool centered, Values weight, Values bias,
                BufferPtr out) {
  require(x->width() == out->width() && size > 0 && x->width() % size == 0 &&
              int(weight.size()) == size && (bias.empty() || bias.size() == weight.size()),
          "widths differ");
  weight.resize(round_up(size, kLanes));
  bias.resize(weight.size());
  return make_op([=](const Step& step) {
    fill_rows(step, *out, x->row_set(), [&](int row, float* heads) {
      // A vector may spill into the next head, which is written after it.
      for (int first = 0; first < x->width(); first += size) {
        const float *from = x->row(row) + first, *weights = weight.data(), *biases = bias.data();
        float* to = heads + first;
        if (centered) {
          const float center = mean(from, size);
          fill_columns(to, size, [=](int i) { return load<Floats>(from + i) - center; });
          from = to;
        }
        const float factor = 1 / std::sqrt(sum_of_squares(from, size) / float(size) + epsilon);
        fill_columns(to, size, [=](int i) {
          return fma(load<Floats>(from + i) * factor, load<Floats>(weights + i),
                     load<Floats>(biases + i));
        });
      }
    });
  });
}

OpPtr activate_rows(BufferPtr x, Activation activation, BufferPtr factor, BufferPtr out) {
  require((factor ? factor : x)->width() == out->width() && out->width() % x->width() == 0,
          "widths differ");
  return make_op([=](const Step& step) {
    fill_rows(step, *out, common_rows(*x, factor ? *factor : *x), [&](int row, float* to) {
      const float *from = x->row(row), *factors = factor ? factor->row(row) : nullptr;
      const int width = x->width(), repeats = out->width() / width;
      if (repeats == 1) {
        return fill_columns(to, width, [=](int i) {
          const Floats times = factors ? load<Floats>(factors + i) : splat(1.f);
          return activate(activation, load<Floats>(from + i), times);
        });
      }
      for (int column = 0; column < width; column++, to += repeats, factors += repeats) {
        const Floats gate = activate(activation, splat(from[column]));
        fill_columns(to, repeats, [=](int i) { return gate * load<Floats>(factors + i); });
      }
    });
  });
}

OpPtr add(BufferPtr x, BufferPtr y, BufferPtr out) {
  require(x->width() == out->width() && y->width() == out->width(), "widths differ");
  return make_op([=](const Step& step) {
    fill_rows(step, *out, common_rows(*x, *y), [&](int row, float* to) {
      const float *a = x->row(row), *b = y->row(row);
      fill_columns(to, x->width(),
                   [=](int i) { return load<Floats>(a + i) + load<Floats>(b + i); });
    });
  });
}

OpPtr scale(BufferPtr x, float factor, BufferPtr out) {
  require(x->width() == out->width(), "widths differ");
  return make_op([=](const Step& step) {
    fill_rows(step, *out, x->row_set(), [&](int row, float* to) {
      const float* from = x->row(row);
      fill_columns(to, x->width(), [=](int i) { return load<Floats>(from + i) * factor; });
    });
  });
}

OpPtr clamp(BufferPtr x, float least, float most, BufferPtr out) {
  require(x->width() == out->width(), "widths differ");
  return make_op([=](const Step& step) {
    fill_rows(step, *out, x->row_set(), [&](int row, float* to) {
      const float* from = x->row(row);
      fill_columns(to, x->width(), [=](int i) {
        return smaller(splat(most), larger(splat(least), load<Floats>(from + i)));
      });
    });
  });
}

OpPtr columns(std::vector<BufferPtr> inputs, std::vector<ColumnRun> runs, BufferPtr out) {
  int64_t width = 0;
  for (const auto& [input, first, count] : runs) {
    require(first >= 0 && count > 0 && count <= inputs.at(input)->width() - first,
            "no such column");
    width += count;
  }
  require(width == out->width(), "widths differ");
  return make_op([=](const Step& step) {
    for (const BufferPtr& input : inputs) common_rows(*inputs[0], *input);
    fill_rows(step, *out, inputs[0]->row_set(), [&](int row, float* to) {
      for (const auto& [input, first, count] : runs) {
        to = std::copy_n(inputs[input]->row(row) + first, count, to);
      }
    });
  });
}

OpPtr steer(BufferPtr x, int block) {
  require(block >= 0, "no such block");
  return make_op([=](const Step& step) {
    const size_t width = x->width();
    const auto steered = [&](const Span& span) {
      return span.steering.size() >= (block + 1) * width;
    };
    if (std::ranges::none_of(step.spans, steered)) return;
    each_row(step, x->rows(), [&](int row, int) {
      const Span& span = *step.origin(x->row_set(), row).span;
      if (!steered(span)) return;
      float* to = x->row(row);
      for (const float push : span.steering.subspan(block * width, width)) *to++ += push;
    });
  });
}

}  // namespace STRETTO_NS
