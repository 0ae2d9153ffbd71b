#include "matrix/kernels.h"

namespace STRETTO_NS {

void Destination::prefetch(int strip, int first_token, int tokens) const {
  if (!residual) return;
  for (int token = first_token; token < first_token + tokens; token++) {
    for (int panel = 0; panel < kPanels; panel++) {
      __builtin_prefetch(residual->row(first_row + token) + strip * kStripRows + panel * kLanes);
    }
  }
}

void Destination::prefetch_outputs(int strip, int first_token, int tokens) const {
  const int panels = gated ? 1 : kPanels;
  for (int row = first_row + first_token; row < first_row + first_token + tokens; row++) {
    for (int column = strip * panels * kLanes; column < (strip + 1) * panels * kLanes;
         column += kLanes) {
      __builtin_prefetch(out->row(row) + column, 0, 2);
      if (residual) __builtin_prefetch(residual->row(row) + column, 0, 2);
    }
  }
}

void Destination::write(const TokenSums* sums, int strip, int first_token, int tokens) const {
  const Destination to = *this;  // or each store would reload the members
  for (int token = 0; token < tokens; token++) {
    const int row = to.first_row + first_token + token;
    const auto linear = [&](int panel) {
      const Floats sum = sums[token][panel];
      const int column = strip * kStripRows + panel * kLanes;
      return (to.bias ? sum + load<Floats>(to.bias + column) : sum) * to.scale;
    };
    if (to.gated) {
      store(to.out->row(row) + strip * kLanes, activate(to.activation, linear(0), linear(1)));
      continue;
    }
    for (int panel = 0; panel < kPanels; panel++) {
      const int column = strip * kStripRows + panel * kLanes;
      Floats value = linear(panel);
      if (to.activation != Activation::kNone) value = activate(to.activation, value);
      if (to.residual) value += load<Floats>(to.residual->row(row) + column);
      store(to.out->row(row) + column, value);
    }
  }
}

}  // namespace STRETTO_NS
