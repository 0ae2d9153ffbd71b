#include "sampling/candidates.h"

#include <algorithm>
#include <cmath>

#include "simd/math.h"

namespace STRETTO_NS {

void select_candidates(const float* logits, int vocabulary, int count, Candidates& out) {
  const auto masked = [&](int first) {
    return lane_numbers() < vocabulary - first ? load<Floats>(logits + first) : splat(-kInfinity);
  };
  float bar = -kInfinity;  // what a logit must beat to get in
  for (int first = 0; first < vocabulary; first += kLanes) {
    if (!(largest_lane(masked(first))[0] > bar)) continue;
    for (int token = first; token < std::min(first + kLanes, vocabulary); token++) {
      if (!(logits[token] > bar)) continue;
      if (int(out.tokens.size()) == count) out.tokens.pop_back(), out.logits.pop_back();
      const auto place =
          std::upper_bound(out.logits.begin(), out.logits.end(), logits[token], std::greater{});
      out.tokens.insert(out.tokens.begin() + (place - out.logits.begin()), token);
      out.logits.insert(place, logits[token]);
      if (int(out.tokens.size()) == count) bar = out.logits.back();
    }
  }
  const float best = out.logits.empty() ? -kInfinity : out.logits[0];
  Floats total{};
  for (int first = 0; first < vocabulary; first += kLanes) total += exp(masked(first) - best);
  out.log_total = best + std::log(sum_lanes(total)[0]);
}

}  // namespace STRETTO_NS
