// AVX-512 with or without VNNI. vector.h says what each name must do.
#pragma once

#include <immintrin.h>

namespace STRETTO_NS {
inline constexpr int kLanes = 16;
}
#include "simd/types.h"

namespace STRETTO_NS {

inline constexpr int kTileTokens = 6;
inline constexpr int kAccumulators = 24;

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Ints round_to_ints(Floats x) { return (Ints)_mm512_cvtps_epi32(x); }
inline Floats load_halves(const Half* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
inline void store_halves(Half* to, Floats x) { store(to, _mm512_cvtps_ph(x, 0)); }
inline Words load_shorts(const uint16_t* from) {
  return (Words)_mm512_cvtepu16_epi32(load<__m256i>(from));
}
inline Ints load_bytes(const int8_t* from) {
  return (Ints)_mm512_cvtepi8_epi32(load<__m128i>(from));
}
inline void store_bytes(int8_t* to, Ints x) { store(to, _mm512_cvtepi32_epi8((__m512i)x)); }

inline Words look_up(const ByteTable& table, Words bytes) {
  return (Words)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(&table)), (__m512i)bytes);
}
inline Words gather(const uint32_t* table, Words indices) {
  return (Words)_mm512_i32gather_epi32((__m512i)indices, table, 4);
}

#ifdef __AVX512VNNI__

inline constexpr int kByteBias = 128;

template <int kStep>
inline Ints dot_codes(Ints partial, Words codes, const int8_t* inputs) {
  // GCC copies the accumulator around the intrinsic.
  asm volatile("vpdpbusd %2, %1, %0"
               : "+v"(partial)
               : "v"(codes), "v"(splat(load<int32_t>(inputs + 4 * kStep))));
  return partial;
}

template <int kStep>
inline Ints dot_bytes(Ints sum, Words bytes, const int8_t* inputs) {
  return dot_codes<kStep>(sum, bytes, inputs);
}

inline Ints dot_pairs(Ints sum, Words a, Ints b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#else

inline Ints multiply_bytes(Words unsigned_bytes, Ints signed_bytes) {
  return (Ints)_mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes);
}
inline Ints multiply_halves(Words a, Ints b) {
  return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}
inline Words magnitudes(Words bytes) { return (Words)_mm512_abs_epi8((__m512i)bytes); }
inline Ints times_signs(Ints x, Words bytes) {
  return (Ints)_mm512_mask_sub_epi8((__m512i)x, _mm512_movepi8_mask((__m512i)bytes), __m512i{},
                                    (__m512i)x);
}

#endif

}  // namespace STRETTO_NS

#ifndef __AVX512VNNI__
#include "simd/narrow_partials.h"
#endif
