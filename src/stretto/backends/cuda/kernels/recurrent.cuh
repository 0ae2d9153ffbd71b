// Gated DeltaNet's convolution and delta rule. A draft leaves no state until a path is accepted,
// which is then run again on the inputs that the step has kept.
#pragma once

#include "activation.cuh"
#include "step.cuh"

// Rows that follow one another, from the start of a span
struct Path {
  int rows;  // in `words`
  int length;
  int outputs;  // so many of the last are written; an earlier path has written the others
  int leaves_state;
};

struct Paths {
  const Path* all;
  const int* words;
  int count;
};

// One layer's part of every state
struct States {
  float* first;
  int floats;

  float before(const Span& span, int index) const {
    return span.start ? first[i64(span.old_state) * floats + index] : 0;
  }
  float& after(const Span& span, int index) const {
    return first[i64(span.new_state) * floats + index];
  }
};

// The state is the last inputs, the latest first.
struct Convolve {
  Rows rows;
  In x;
  States states;
  const float* taps;
  int count;

  float input(int row, int column, int back) const {
    const Span& span = rows.span(row);
    for (; back && rows.all[row].parent >= 0; back--) row = rows.all[row].parent;
    return back ? states.before(span, (back - 1) * x.width + column) : x.at(row, column);
  }
  float at(int row, int column) const {
    float sum = 0;
    for (int i = 0; i < count; i++)
      sum += taps[column * count + i] * input(row, column, count - 1 - i);
    return activate(kSilu, sum, 1);
  }
};

// A thread for each path and channel
struct KeepInputs {
  Convolve convolve;
  Paths paths;

  void run(int block) const {
    i64 number = thread_number(block);
    const int width = convolve.x.width, column = split_off(number, width);
    if (number >= paths.count || !paths.all[number].leaves_state) return;
    const int row = paths.words[paths.all[number].rows + paths.all[number].length - 1];
    for (int back = 0; back < convolve.count - 1; back++) {
      convolve.states.after(convolve.rows.span(row), back * width + column) =
          convolve.input(row, column, back);
    }
  }
};

// The columns of a head's state are independent. A warp holds one in registers, along a path.
template <int kKeySize>
struct DeltaRule {
  Rows rows;
  Paths paths;
  In qkv, decays, strengths;
  States states;
  const int* key_head_of;
  const float* rates;
  Out out;

  static constexpr int kShare = divide_up(kKeySize, kLanes);

  void run(int block) const {
    int number = block * kWarps + warp();
    const int column = split_off(number, out.width), head = column / (out.width / decays.width);
    if (number >= paths.count) return;
    const Path path = paths.all[number];
    const Span& span = rows.span(paths.words[path.rows]);
    const int key_width = (qkv.width - out.width) / 2, first = key_head_of[head] * kKeySize;
    const auto each = [](auto body) {
#pragma unroll
      for (int i = 0; i < kShare; i++) {
        if (i * kLanes + lane() < kKeySize) body(i, i * kLanes + lane());
      }
    };

    float state[kShare], q[kShare], k[kShare];
    each([&](int i, int at) { state[i] = states.before(span, column * kKeySize + at); });
    for (int index = 0; index < path.length; index++) {
      const int row = paths.words[path.rows + index];
      const float decay = expf(rates[head] * softplus(decays.at(row, head)));
      float q_square = 0, k_square = 0, recalled = 0, read = 0;
      each([&](int i, int at) {
        q[i] = qkv.at(row, first + at), k[i] = qkv.at(row, key_width + first + at);
        state[i] *= decay;
        q_square += q[i] * q[i], k_square += k[i] * k[i], recalled += k[i] * state[i];
      });
      const float q_factor = 1 / sqrtf((sum_of(q_square) + 1e-6f) * kKeySize);
      const float k_factor = 1 / sqrtf(sum_of(k_square) + 1e-6f);
      const float error = qkv.at(row, 2 * key_width + column) - sum_of(recalled) * k_factor;
      const float change = error * sigmoid(strengths.at(row, head)) * k_factor;
      each([&](int i, int) { state[i] += change * k[i], read += q[i] * state[i]; });
      read = sum_of(read) * q_factor;
      if (lane() == 0 && index >= path.length - path.outputs) out.put(row, column, read);
    }
    if (!path.leaves_state) return;
    each([&](int i, int at) { states.after(span, column * kKeySize + at) = state[i]; });
  }
};
