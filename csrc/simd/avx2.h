// AVX2 with FMA and F16C. vector.h says what each name must do.
#pragma once

#include <immintrin.h>

namespace STRETTO_NS {
inline constexpr int kLanes = 8;
}
#include "simd/types.h"

#define STRETTO_NARROW_PARTIALS

namespace STRETTO_NS {

inline constexpr int kTileTokens = 5;
inline constexpr int kAccumulators = 12;
inline constexpr int kByteBias = 0;

inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Ints round_to_ints(Floats x) { return (Ints)_mm256_cvtps_epi32(x); }
inline Floats load_halves(const Half* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
inline void store_halves(Half* to, Floats x) { store(to, _mm256_cvtps_ph(x, 0)); }
inline Words load_shorts(const uint16_t* from) {
  return (Words)_mm256_cvtepu16_epi32(load<__m128i>(from));
}
inline Ints load_bytes(const int8_t* from) {
  return (Ints)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(from)));
}
inline void store_bytes(int8_t* to, Ints x) {
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  store(to, _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)));
}

inline Words look_up(const ByteTable& table, Words bytes) {
  return (Words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(&table)),
                                    (__m256i)bytes);
}
inline Words gather(const uint32_t* table, Words indices) {
  return (Words)_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), (__m256i)indices, 4);
}

// Keeps the compiler from turning a chain of additions into a tree, which spills.
inline Ints in_order(__m256i sum) {
  asm volatile("" : "+x"(sum));
  return (Ints)sum;
}

// A partial sum is two 16-bit halves per lane, since widening costs a multiplication.
constexpr int steps_per_partial(int largest_code) { return 32767 / (2 * 127 * largest_code); }

template <int kStep>
inline Ints dot_codes(Ints partial, Words codes, const int8_t* inputs) {
  const __m256i quad = (__m256i)splat(load<int32_t>(inputs + 4 * kStep));
  return in_order(_mm256_add_epi16((__m256i)partial, _mm256_maddubs_epi16((__m256i)codes, quad)));
}

inline Ints dot_pairs(Ints sum, Words a, Ints b) {
  return in_order(_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b)));
}

inline Ints as_multiplier(Ints scale) { return (scale & 0xffff) | (Ints)((Words)scale << 16); }
inline Ints add_scaled(Ints sum, Ints partial, Ints multiplier) {
  return dot_pairs(sum, (Words)partial, multiplier);
}

// The halves may wrap around on the way: only their final values need to fit.
inline int32_t as_partial(int32_t first_pair, int32_t second_pair) {
  return uint16_t(first_pair) | uint32_t(second_pair) << 16;
}

template <int kStep>
inline Ints dot_bytes(Ints partial, Words bytes, const int8_t* inputs) {
  // The unsigned operand may not pass 128, so the weights' signs move to the inputs.
  const __m256i quad = (__m256i)splat(load<int32_t>(inputs + 4 * kStep));
  const __m256i pairs =
      _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)bytes), _mm256_sign_epi8(quad, (__m256i)bytes));
  return in_order(_mm256_add_epi16((__m256i)partial, pairs));
}

}  // namespace STRETTO_NS
