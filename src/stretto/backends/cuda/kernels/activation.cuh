#pragma once

#include "common.cuh"

// As in backends/ops.py
enum Activation { kNone = 1, kSilu, kGelu, kGeluTanh, kSigmoid, kSoftplus, kTanh, kClampedSilu };

inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
inline float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

inline float activate(Activation activation, float x, float factor) {
  switch (activation) {
    case kSilu:
      return x * sigmoid(x) * factor;
    case kGelu:
      return x / 2 * (1 + erff(x * 0.70710678f)) * factor;
    case kGeluTanh:
      return x / 2 * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x))) * factor;
    case kSigmoid:
      return sigmoid(x) * factor;
    case kSoftplus:
      return softplus(x) * factor;
    case kTanh:
      return tanhf(x) * factor;
    case kClampedSilu:
      x = fminf(x, 7);
      return x * sigmoid(1.702f * x) * (fminf(fmaxf(factor, -7), 7) + 1);
    default:
      return x * factor;
  }
}
