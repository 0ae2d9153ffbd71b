// Ops in which each row is computed alone.
#include <cmath>

#include "ops/ops.h"
#include "simd/math.h"

namespace STRETTO_NS {
namespace {

// Fewer rows than this are not worth waking another thread for.
constexpr int kRowsPerTask = 8;

// count(step) checks the step and gives the number of rows; fill(step, row, to) writes one.
template <class Count, class Fill>
OpPtr rowwise(BufferPtr out, Count count, Fill fill) {
  struct Rowwise final : Op {
    BufferPtr out;
    Count count;
    Fill fill;

    Rowwise(BufferPtr out, Count count, Fill fill) : out(out), count(count), fill(fill) {}
    void run(const Step& step) override {
      out->resize(count(step));
      step.workers.run(divide_up(out->rows(), kRowsPerTask), [&](int task, int) {
        const int end = std::min(out->rows(), (task + 1) * kRowsPerTask);
        for (int row = task * kRowsPerTask; row < end; row++) fill(step, row, out->row(row));
      });
    }
  };
  return std::make_shared<Rowwise>(out, count, fill);
}

auto rows_of(BufferPtr x, BufferPtr other) {
  return [=](const Step&) {
    require(x->rows() == other->rows(), "rows differ");
    return x->rows();
  };
}

}  // namespace

OpPtr embed(MatrixPtr table, BufferPtr out) {
  require(table->columns == out->width() && !table->gated, "widths differ");
  const auto count = [=](const Step& step) {
    for (const Row& row : step.rows) {
      require(row.token >= 0 && row.token < table->rows, "a token is outside the vocabulary");
    }
    return int(step.rows.size());
  };
  return rowwise(out, count, [=](const Step& step, int row, float* to) {
    table->read_row(step.rows[row].token, to);
  });
}

OpPtr rms_norm(BufferPtr x, std::vector<float> weight, float epsilon, BufferPtr out) {
  const int width = x->width();
  require(int(weight.size()) == width && out->width() == width, "widths differ");
  weight.resize(round_up(width, kLanes));
  return rowwise(out, rows_of(x, x), [=](const Step&, int row, float* to) {
    const float* from = x->row(row);
    Floats squares{};
    for (int i = 0; i < width; i += kLanes) {
      const Floats value = lane_numbers() < width - i ? load<Floats>(from + i) : Floats{};
      squares = fma(value, value, squares);
    }
    const float scale = 1 / std::sqrt(sum_lanes(squares)[0] / float(width) + epsilon);
    for (int i = 0; i < width; i += kLanes) {
      store(to + i, load<Floats>(from + i) * scale * load<Floats>(&weight[i]));
    }
  });
}

OpPtr swiglu(BufferPtr gate, BufferPtr up, BufferPtr out) {
  require(gate->width() == out->width() && up->width() == out->width(), "widths differ");
  return rowwise(out, rows_of(gate, up), [=](const Step&, int row, float* to) {
    for (int i = 0; i < gate->width(); i += kLanes) {
      store(to + i, silu(load<Floats>(gate->row(row) + i)) * load<Floats>(up->row(row) + i));
    }
  });
}

OpPtr output_rows(BufferPtr x, BufferPtr out) {
  require(x->width() == out->width(), "widths differ");
  const auto count = [=](const Step& step) {
    require(x->rows() == int(step.rows.size()), "the output rows were already selected");
    return int(step.output_rows.size());
  };
  return rowwise(out, count, [=](const Step& step, int row, float* to) {
    std::copy_n(x->row(step.output_rows[row]), x->width(), to);
  });
}

OpPtr rotary_angles(std::vector<float> frequencies, float magnitude, BufferPtr out) {
  const int head = out->width() / 2, pairs = int(frequencies.size());
  require(head % 2 == 0 && 2 * pairs <= head, "the frequencies do not fit the head");
  const auto count = [](const Step& step) { return int(step.rows.size()); };
  return rowwise(out, count, [=](const Step& step, int row, float* cosines) {
    float* sines = cosines + head;
    std::fill_n(cosines, head, 1.f);
    std::fill_n(sines, head, 0.f);
    for (int pair = 0; pair < pairs; pair++) {
      const float angle = float(step.rows[row].position) * frequencies[pair];
      cosines[2 * pair] = cosines[2 * pair + 1] = std::cos(angle) * magnitude;
      sines[2 * pair + 1] = std::sin(angle) * magnitude;
      sines[2 * pair] = -sines[2 * pair + 1];
    }
  });
}

OpPtr rotate(BufferPtr x, BufferPtr angles, BufferPtr out) {
  const int head = angles->width() / 2;
  require(x != out && x->width() == out->width() && head > 0 && x->width() % head == 0,
          "widths differ");
  return rowwise(out, rows_of(x, angles), [=](const Step&, int row, float* to) {
    const float *from = x->row(row), *cosines = angles->row(row), *sines = cosines + head;
    // A vector may spill into the next head, which is written after it.
    for (int first = 0, width = x->width(); first < width; first += head) {
      for (int i = 0; i < head; i += kLanes) {
        const Floats value = load<Floats>(from + first + i);
        store(to + first + i, fma(value, load<Floats>(cosines + i),
                                  swap_lanes<1>(value) * load<Floats>(sines + i)));
      }
    }
  });
}

}  // namespace STRETTO_NS
