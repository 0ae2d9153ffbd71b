// The vector layer: all that kernels know about the CPU. An instruction set's header supplies
//
//   kLanes          32-bit lanes in a vector
//   kTileTokens     tokens that a matrix kernel keeps in registers
//   kAccumulators   vectors that an attention kernel keeps in registers
//   fma, round_to_ints, load_halves, store_halves, load_shorts, load_bytes, store_bytes
//   look_up         replaces each byte, which is below 16, with its entry in a ByteTable
//   gather          replaces each lane with its entry in a table of words
//   dot_codes<s>    adds, per lane, four codes below 128 times inputs 4s..4s+3 to a partial sum
//   dot_bytes<s>    the same for signed bytes stored with kByteBias added
//   dot_pairs       adds, per lane, two products of signed 16-bit halves
#pragma once

#include <utility>

#if defined(__AVX512VNNI__) && (defined(STRETTO_ISA_avx512) || defined(STRETTO_ISA_amx))
#include "simd/avx512.h"
#elif defined(__AVX512BW__) && defined(STRETTO_ISA_avx512bw)
#include "simd/avx512.h"
#elif defined(__AVX2__) && defined(STRETTO_ISA_avx2)
#include "simd/avx2.h"
#elif defined(__ARM_FEATURE_DOTPROD) && defined(STRETTO_ISA_neon)
#include "simd/neon.h"
#elif defined(STRETTO_ISA_portable)
#include "simd/portable.h"
#else
#error "the compiler flags do not enable the chosen instruction set"
#endif

namespace STRETTO_NS {

#ifdef STRETTO_ISA_amx
inline constexpr bool kHasMatrixUnit = true;
#else
inline constexpr bool kHasMatrixUnit = false;
#endif

#ifndef STRETTO_NARROW_PARTIALS
// With an instruction for dot products, a partial sum is an ordinary 32-bit one.
constexpr int steps_per_partial(int) { return 64; }
inline Ints as_multiplier(Ints scale) { return scale; }
inline Ints add_scaled(Ints sum, Ints partial, Ints multiplier) {
  return sum + partial * multiplier;
}
inline int32_t as_partial(int32_t first_pair, int32_t second_pair) {
  return first_pair + second_pair;
}
#endif

// Calls body(0) ... body(kCount - 1) with constants, so that arrays of vectors stay in registers.
template <int kCount, class Body>
inline void unroll(Body&& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    (body(std::integral_constant<int, kIndex>{}), ...);
  }(std::make_integer_sequence<int, kCount>{});
}

// Calls body(count) with count, which is 1..kMost, as a constant.
template <int kMost, class Body>
inline void with_constant(int count, Body&& body) {
  unroll<kMost>([&](auto index) {
    if (count == index + 1) body(std::integral_constant<int, index + 1>{});
  });
}

inline void store_shorts(uint16_t* to, Words x) {
  using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
  store(to, __builtin_convertvector(x, Shorts));
}

inline Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

// Each gives b if either is NaN.
template <class Vector>
inline Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}
template <class Vector>
inline Vector smaller(Vector a, Vector b) {
  return a < b ? a : b;
}

inline Ints lane_numbers() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Ints{kLane...};
  }(std::make_integer_sequence<int, kLanes>{});
}

template <int kDistance, class Vector>
inline Vector swap_lanes(Vector x) {
#ifdef __clang__
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(x, x, (kLane ^ kDistance)...);
  }(std::make_integer_sequence<int, kLanes>{});
#else
  return __builtin_shuffle(x, lane_numbers() ^ kDistance);
#endif
}

// Combines lanes in a fixed tree, until kKept different values are left.
template <int kKept = 1, int kDistance = kLanes / 2, class Vector, class Combine>
inline Vector fold_lanes(Vector x, Combine combine) {
  if constexpr (kDistance < kKept) {
    return x;
  } else {
    return fold_lanes<kKept, kDistance / 2>(combine(x, swap_lanes<kDistance>(x)), combine);
  }
}

template <int kKept = 1, class Vector>
inline Vector sum_lanes(Vector x) {
  return fold_lanes<kKept>(x, [](Vector a, Vector b) { return a + b; });
}

template <class Vector>
inline Vector largest_lane(Vector x) {
  return fold_lanes(x, [](Vector a, Vector b) { return larger(a, b); });
}

}  // namespace STRETTO_NS
