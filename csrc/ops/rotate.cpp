// Rotary positions: each value times a cosine, plus its partner times a signed sine.
#include <cmath>

#include "ops/each_row.h"
#include "ops/ops.h"

namespace STRETTO_NS {

OpPtr rotary_angles(Values frequencies, Values stretched, std::vector<int> axes, bool adjacent,
                    float magnitude, float growth, int growth_period, BufferPtr out) {
  const int head = out->width() / 2, pairs = int(frequencies.size());
  require(2 * pairs <= head && int(stretched.size()) == pairs && growth_period > 0,
          "the frequencies do not fit the head");
  axes.resize(pairs);
  for (const int axis : axes) require(axis >= 0 && axis < 3, "no such axis");
  return make_op([=](const Step& step) {
    fill_rows(step, *out, step.all, [&](int row, float* cosines) {
      const Span& span = *step.rows[row].span;
      const int position = step.rows[row].position - span.lag,
                plain[] = {position, position, position};
      const int* places = span.given.places
                              ? span.given.places + 3 * (step.rows[row].position - span.start)
                              : plain;
      const float gain = 1 + growth * std::log1p(float(places[0] / growth_period));
      float* sines = cosines + head;
      std::fill_n(cosines, head, gain);
      std::fill_n(sines, head, 0.f);
      for (int pair = 0; pair < pairs; pair++) {
        const int first = adjacent ? 2 * pair : pair, second = first + (adjacent ? 1 : pairs);
        const float angle =
            float(places[axes[pair]]) * (span.stretched ? stretched : frequencies)[pair];
        cosines[first] = cosines[second] = std::cos(angle) * magnitude * gain;
        sines[second] = std::sin(angle) * magnitude * gain;
        sines[first] = -sines[second];
      }
    });
  });
}

OpPtr rotate(BufferPtr x, BufferPtr angles, int pairs, bool adjacent, BufferPtr out) {
  const int head = angles->width() / 2;
  require(x->width() == out->width() && head > 0 && x->width() % head == 0 && pairs >= 0 &&
              2 * pairs <= head,
          "widths differ");
  return make_op([=](const Step& step) {
    fill_rows(step, *out, x->row_set(), [&](int row, float* to) {
      const float *from = x->row(row), *cosines = angles->row(x->row_set().origin(row));
      // A vector may spill into the next run of columns, which is written after it.
      const auto turn = [&](int first, int count, auto partner) {
        fill_columns(to + first, count, [&](int i) {
          const int at = first + i;
          return fma(load<Floats>(from + at), load<Floats>(cosines + at),
                     partner(from + at) * load<Floats>(cosines + head + at));
        });
      };
      for (int left = x->width(); left > 0; left -= head, from += head, to += head) {
        if (adjacent) {
          turn(0, 2 * pairs, [](const float* at) { return swap_lanes<1>(load<Floats>(at)); });
        } else {
          turn(0, pairs, [&](const float* at) { return load<Floats>(at + pairs); });
          turn(pairs, pairs, [&](const float* at) { return load<Floats>(at - pairs); });
        }
        turn(2 * pairs, head - 2 * pairs, [](const float*) { return Floats{}; });
      }
    });
  });
}

}  // namespace STRETTO_NS
