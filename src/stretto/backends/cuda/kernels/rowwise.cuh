// Norms, and the formulas for `Each` that need no weights and no pages.
#pragma once

#include "activation.cuh"
#include "step.cuh"

// A block for each long row, or a warp for each short one. A row may be one head of many.
template <bool kIsLong>
struct Normalize {
  const float *x, *weight, *bias;
  Out out;
  int size, count, is_centered;
  float epsilon;

  void run(int block) const {
    const int number = kIsLong ? block : block * kWarps + warp();
    if (number >= count) return;
    const int first = kIsLong ? threadIdx.x : lane(), step = kIsLong ? kThreads : kLanes;
    const float* values = x + i64(number) * size;
    const auto mean_of = [&](auto term) {
      float sum = 0;
      for (int i = first; i < size; i += step) sum += term(values[i]);
      return (kIsLong ? block_sum(sum) : sum_of(sum)) / size;
    };
    const float mean = is_centered ? mean_of([](float value) { return value; }) : 0;
    const float variance = mean_of([&](float value) { return (value - mean) * (value - mean); });
    const float factor = 1 / sqrtf(variance + epsilon);
    const int heads = out.width / size, row = number / heads, column = number % heads * size;
    for (int i = first; i < size; i += step) {
      out.put(row, column + i, (values[i] - mean) * factor * weight[i] + (bias ? bias[i] : 0));
    }
  }
};

struct Activate {
  In x, factor;
  Activation activation;

  float at(int row, int column) const {
    if (!factor.floats) return activate(activation, x.at(row, column), 1);
    const float gate = x.at(row, column / (factor.width / x.width));
    return activate(activation, gate, factor.at(row, column));
  }
};

struct Add {
  In x, y;
  float at(int row, int column) const { return x.at(row, column) + y.at(row, column); }
};

struct Scale {
  In x;
  float factor;
  float at(int row, int column) const { return x.at(row, column) * factor; }
};

struct Clamp {
  In x;
  float least, most;
  float at(int row, int column) const { return fminf(fmaxf(x.at(row, column), least), most); }
};

template <int kInputs>
struct Columns {
  In inputs[kInputs];
  const int* sources;  // for each column: an input, and a column of that

  float at(int row, int column) const {
    return inputs[sources[2 * column]].at(row, sources[2 * column + 1]);
  }
};

// Without `sources`, each row of x is taken `repeats` times.
struct Gather {
  In x;
  const int* sources;
  int repeats;

  float at(int row, int column) const {
    return x.at(sources ? sources[row] : row / repeats, column);
  }
};

struct Inject {
  Rows rows;
  In x;  // null is zeros
  int part;

  float at(int row, int column) const {
    const float own = x.floats ? x.at(row, column) : 0;
    const int given = rows[row].given, index = part * x.width + column;
    if (given < 0 || index >= rows.span(row).given_width) return own;
    return rows.floats(given)[index] + (part ? own : 0);
  }
};

struct Steer {
  Rows rows;
  In x;
  int block;

  float at(int row, int column) const {
    const Span& span = rows.span(row);
    const int index = block * x.width + column;
    return x.at(row, column) +
           (index < span.steering_width ? rows.floats(span.steering)[index] : 0);
  }
};

struct AddExperts {
  In x, residual;
  const float* weights;
  int used;

  float at(int row, int column) const {
    float sum = residual.floats ? residual.at(row, column) : 0;
    for (int i = row * used; i < (row + 1) * used; i++) {
      if (weights[i]) sum += weights[i] * x.at(i, column);  // or else the row may not be computed
    }
    return sum;
  }
};

struct AddAdapted {
  In x, residual;
  Rows rows;
  const float* weights;  // for each row of the step; null if none uses the adapter

  float at(int row, int column) const {
    const float weight = weights ? weights[rows.origin(row)] : 0;
    const float own = residual.floats ? residual.at(row, column) : 0;
    return weight ? own + weight * x.at(row, column) : own;
  }
};
