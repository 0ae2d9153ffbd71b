// Activation functions. backends/ops.py names them, and backends/reference defines them.
#pragma once

#include "simd/math.h"

namespace STRETTO_NS {

enum class Activation { kNone, kSilu, kGelu, kGeluTanh, kSigmoid, kSoftplus, kTanh, kClampedSilu };

inline Floats polynomial(Floats x, std::initializer_list<float> highest_first) {
  Floats sum{};
  for (const float coefficient : highest_first) sum = fma(sum, x, splat(coefficient));
  return sum;
}

inline Floats sigmoid(Floats x) { return 1.f / (1.f + exp(-x)); }
inline Floats silu(Floats x) { return x / (1.f + exp(-x)); }

// With erfc by formula 7.1.26 of Abramowitz and Stegun, which is within 2e-7.
inline Floats gelu(Floats x) {
  const Floats z = larger(-x, x) * 0.70710678f, t = 1.f / fma(z, splat(0.3275911f), splat(1.f));
  const Floats tail =
      0.5f * exp(-z * z) *
      polynomial(t, {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f, 0.f});
  return x * (x < 0.f ? tail : 1.f - tail);
}

// log(1 + e) is twice the series of atanh(e / (2 + e)).
inline Floats softplus(Floats x) {
  const Floats small = exp(smaller(-x, x)), z = small / (2.f + small);
  const Floats series =
      polynomial(z * z, {2.f / 13, 2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f});
  return fma(z, series, larger(Floats{}, x));
}

// activation(x) * factor
[[gnu::always_inline]] inline Floats activate(Activation activation, Floats x,
                                              Floats factor = splat(1.f)) {
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kSilu:
      return silu(x) * factor;
    case Activation::kGelu:
      return gelu(x) * factor;
    case Activation::kGeluTanh:
      return x / (1.f + exp(x * fma(x * x, splat(-0.07135482f), splat(-1.59576912f)))) * factor;
    case Activation::kSigmoid:
      return sigmoid(x) * factor;
    case Activation::kSoftplus:
      return softplus(x) * factor;
    case Activation::kTanh:
      return (2.f * sigmoid(2.f * x) - 1.f) * factor;
    case Activation::kClampedSilu:
      x = smaller(splat(7.f), x);
      return x * sigmoid(1.702f * x) * (smaller(splat(7.f), larger(splat(-7.f), factor)) + 1.f);
  }
  return x * factor;
}

}  // namespace STRETTO_NS
