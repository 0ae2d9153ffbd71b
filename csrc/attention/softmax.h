// Softmax in pieces: within a segment, and across segments.
#pragma once

#include <algorithm>

#include "simd/math.h"

namespace STRETTO_NS {

// One query's attention over some positions is sums / total, where both are relative to e^peak.
struct Normalizer {
  float peak, total;
};

// Turns the first `visible` scores into weights, and the rest up to `length` into exact zeros.
inline Normalizer weigh_scores(float* scores, int visible, int length) {
  Floats peak = splat(-kInfinity), total{};
  const int whole = std::max(visible, 0) / kLanes * kLanes;
  for (int i = whole; i < length; i += kLanes) {
    store(scores + i, lane_numbers() < visible - i ? load<Floats>(scores + i) : peak);
  }
  for (int i = 0; i < visible; i += kLanes) peak = larger(peak, load<Floats>(scores + i));
  peak = visible > 0 ? largest_lane(peak) : Floats{};
  for (int i = 0; i < length; i += kLanes) {
    const Floats weight = exp(load<Floats>(scores + i) - peak);
    store(scores + i, weight);
    total += weight;
  }
  return {peak[0], sum_lanes(total)[0]};
}

// Adds a later segment to a running result. Both sums are padded to whole vectors.
inline void merge(Normalizer& running, float* sums, Normalizer next, const float* next_sums,
                  int size) {
  const float peak = std::max(running.peak, next.peak);
  const Floats keep = exp(splat(running.peak - peak)), add = exp(splat(next.peak - peak));
  for (int i = 0; i < size; i += kLanes) {
    store(sums + i, fma(load<Floats>(next_sums + i), add, load<Floats>(sums + i) * keep));
  }
  running = {peak, next.total * add[0] + running.total * keep[0]};
}

}  // namespace STRETTO_NS
