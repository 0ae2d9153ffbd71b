// Compiler vectors alone, for any little-endian CPU. vector.h says what each name must do.
#pragma once

namespace STRETTO_NS {
inline constexpr int kLanes = 4;
}
#include "simd/types.h"

namespace STRETTO_NS {

inline constexpr int kTileTokens = 2;
inline constexpr int kAccumulators = 8;
inline constexpr int kByteBias = 0;

inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

inline Ints round_to_ints(Floats x) {
  const Floats shift = splat(0x1.8p23f);  // leaves the rounded integer in the low mantissa bits
  return (Ints)((Words)(x + shift) - (Words)shift);
}

inline Words load_shorts(const uint16_t* from) { return Words{from[0], from[1], from[2], from[3]}; }
inline Ints load_bytes(const int8_t* from) { return Ints{from[0], from[1], from[2], from[3]}; }
inline void store_bytes(int8_t* to, Ints x) {
  for (int lane = 0; lane < kLanes; lane++) to[lane] = int8_t(x[lane]);
}

inline Floats load_halves(const Half* from) {
  const Words bits = load_shorts(from), magnitude = bits & 0x7fff;
  const Words normal = (magnitude << 13) + (112u << 23);
  const Words tiny = (Words)(__builtin_convertvector((Ints)magnitude, Floats) * 0x1p-24f);
  const Words finite = magnitude < 0x400 ? tiny : normal;
  return (Floats)((magnitude >= 0x7c00 ? normal | 0x7f800000 : finite) | (bits & 0x8000) << 16);
}

inline void store_halves(Half* to, Floats x) {
  const Words magnitude = (Words)x & 0x7fffffff;
  const Words normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const Words tiny = (Words)round_to_ints((Floats)magnitude * 0x1p24f);
  Words bits = magnitude < (113u << 23) ? tiny : normal;
  bits = magnitude >= (143u << 23) ? 0x7c00 - Words{} : bits;
  bits = magnitude > 0x7f800000 ? 0x7e00 - Words{} : bits;
  for (int lane = 0; lane < kLanes; lane++) to[lane] = bits[lane] | (((Words)x)[lane] >> 31 << 15);
}

// Sixteen loads at each use would only make the kernels long.
[[gnu::noinline]] inline Words look_up(const ByteTable& table, Words bytes) {
  auto entries = load<ByteTable>(&bytes);
  for (int8_t& entry : entries) entry = table[entry];
  return load<Words>(&entries);
}
inline Words gather(const uint32_t* table, Words indices) {
  return Words{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

template <int kStep>
inline Ints dot_bytes(Ints sum, Words bytes, const int8_t* inputs) {
  using Shorts = int16_t __attribute__((vector_size(16)));
  using UnsignedShorts = uint16_t __attribute__((vector_size(16)));
  const auto even = [](Shorts x) { return (Shorts)((UnsignedShorts)x << 8) >> 8; };
  const Shorts w = (Shorts)bytes, x = (Shorts)splat(load<int32_t>(inputs + 4 * kStep));
  const Ints pairs = (Ints)(even(w) * even(x) + (w >> 8) * (x >> 8));
  return sum + ((Ints)((Words)pairs << 16) >> 16) + (pairs >> 16);
}

template <int kStep>
inline Ints dot_codes(Ints partial, Words codes, const int8_t* inputs) {
  return dot_bytes<kStep>(partial, codes, inputs);
}

inline Ints dot_pairs(Ints sum, Words a, Ints b) {
  const Ints first = ((Ints)(a << 16) >> 16) * ((Ints)((Words)b << 16) >> 16);
  return sum + first + ((Ints)a >> 16) * (b >> 16);
}

}  // namespace STRETTO_NS
