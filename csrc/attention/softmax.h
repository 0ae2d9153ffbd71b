// Softmax in pieces: within a segment, and across segments.
#pragma once

#include <algorithm>

#include "simd/math.h"

namespace STRETTO_NS {

// One query's attention over some positions is sums / total, where both are relative to e^peak.
struct Normalizer {
  float peak, total;
};

// Positions from `begin` up to `end`.
struct Range {
  int begin, end;

  bool empty() const { return begin >= end; }
  Range within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  Range from(int origin) const { return {begin - origin, end - origin}; }
};

// Turns the visible scores into weights, and the rest up to `length` into exact zeros.
inline Normalizer weigh_scores(float* scores, Range visible, int length) {
  Floats peak = splat(-kInfinity), total{};
  const auto mask = [&](int i) {
    const Ints position = lane_numbers() + i;
    const auto seen = (position >= visible.begin) & (position < visible.end);
    store(scores + i, seen ? load<Floats>(scores + i) : splat(-kInfinity));
  };
  for (int i = 0; i < std::min(visible.begin, length); i += kLanes) mask(i);
  for (int i = std::max(visible.end, 0) / kLanes * kLanes; i < length; i += kLanes) mask(i);
  for (int i = 0; i < length; i += kLanes) peak = larger(peak, load<Floats>(scores + i));
  peak = largest_lane(peak);
  const Floats shift = visible.empty() ? Floats{} : peak;
  for (int i = 0; i < length; i += kLanes) {
    const Floats weight = exp(load<Floats>(scores + i) - shift);
    store(scores + i, weight);
    total += weight;
  }
  return {peak[0], sum_lanes(total)[0]};
}

// Adds a later segment to a running result. Both sums are padded to whole vectors. If the running
// result has seen nothing, it becomes an exact copy.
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
