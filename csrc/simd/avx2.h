// AVX2 with FMA and F16C. vector.h says what each name must do.
#pragma once

#include <immintrin.h>

namespace STRETTO_NS {
inline constexpr int kLanes = 8;
}
#include "simd/types.h"

namespace STRETTO_NS {

inline constexpr int kTileTokens = 5;
inline constexpr int kAccumulators = 12;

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

inline Ints multiply_bytes(Words unsigned_bytes, Ints signed_bytes) {
  return (Ints)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
}
inline Ints multiply_halves(Words a, Ints b) {
  return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}
inline Words magnitudes(Words bytes) { return (Words)_mm256_abs_epi8((__m256i)bytes); }
inline Ints times_signs(Ints x, Words bytes) {
  return (Ints)_mm256_sign_epi8((__m256i)x, (__m256i)bytes);
}

}  // namespace STRETTO_NS

#include "simd/narrow_partials.h"
