// Functions of float vectors that several kernels share.
#pragma once

#include <initializer_list>
#include <limits>

#include "simd/vector.h"

namespace STRETTO_NS {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// e^x to about 2e-7. It is exactly 1 at 0, keeps NaN, and is exactly 0 below -60, so that
// masked scores vanish and no subnormal number slows a later product.
inline Floats exp(Floats x) {
  const Floats bounded = smaller(splat(88.f), larger(splat(-61.f), x));
  const Ints exponent = round_to_ints(bounded * 1.44269504f);
  Floats rest = fma(to_floats(exponent), splat(-0.693359375f), bounded);
  rest = fma(to_floats(exponent), splat(2.12194440e-4f), rest);
  Floats series = splat(1.f / 720);
  for (const float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = fma(series, rest, splat(term));
  }
  return x < -60.f ? Floats{} : series * (Floats)((Words)(exponent + 127) << 23);
}

// The first `count` floats from there, and zeros in the other lanes.
inline Floats load_first(const float* from, int count) {
  return lane_numbers() < count ? load<Floats>(from) : Floats{};
}

inline float sum_of_squares(const float* x, int count) {
  Floats squares{};
  for (int i = 0; i < count; i += kLanes) {
    const Floats value = load_first(x + i, count - i);
    squares = fma(value, value, squares);
  }
  return sum_lanes(squares)[0];
}

// The largest magnitude of kCount floats, in every lane. Comparing bits lets NaN win.
template <int kCount>
inline Floats largest_magnitude(const float* x) {
  Ints bits = load<Ints>(x) & 0x7fffffff;
  for (int i = kLanes; i < kCount; i += kLanes) bits = larger(bits, load<Ints>(x + i) & 0x7fffffff);
  return (Floats)largest_lane(bits);
}

// What turns values of that magnitude into codes of -127..127.
inline Floats byte_factor(Floats magnitude) {
  return magnitude > 1e-30f ? 127.f / magnitude : Floats{};
}

}  // namespace STRETTO_NS
