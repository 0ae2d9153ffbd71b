#include "matrix/kernels.h"
#include "simd/math.h"

namespace STRETTO_NS {

void Destination::prefetch(int strip, int first_token, int tokens) const {
  if (!residual) return;
  for (int token = first_token; token < first_token + tokens; token++) {
    for (int panel = 0; panel < kPanels; panel++) {
      __builtin_prefetch(residual->row(token) + strip * kStripRows + panel * kLanes);
    }
  }
}

void Destination::write(const TileSums& sums, int strip, int first_token, int tokens) const {
  for (int token = 0; token < tokens; token++) {
    float* row = out->row(first_token + token);
    if (gated) {
      store(row + strip * kLanes, silu(sums[token][0]) * sums[token][1]);
      continue;
    }
    for (int panel = 0; panel < kPanels; panel++) {
      const int column = strip * kStripRows + panel * kLanes;
      Floats value = sums[token][panel];
      if (bias) value += load<Floats>(bias + column);
      if (residual) value += load<Floats>(residual->row(first_token + token) + column);
      store(row + column, value);
    }
  }
}

}  // namespace STRETTO_NS
