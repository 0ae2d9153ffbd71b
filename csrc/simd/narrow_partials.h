// Dot products for x86 without VNNI. A partial sum is two 16-bit halves per lane, since widening
// costs a multiplication. The instruction set's header supplies
//
//   multiply_bytes    per half, the sum of two products of an unsigned and a signed byte
//   multiply_halves   per lane, the sum of two products of signed halves
//   magnitudes        of signed bytes
//   times_signs       negates the bytes of one vector where those of another are negative
#pragma once

#define STRETTO_NARROW_PARTIALS

namespace STRETTO_NS {

inline constexpr int kByteBias = 0;

// Keeps the compiler from turning a chain of additions into a tree, which spills.
inline Ints in_order(Ints sum) {
  asm volatile("" : "+v"(sum));
  return sum;
}

inline Ints add_halves(Ints a, Ints b) {
  using Halves = uint16_t __attribute__((vector_size(sizeof(Ints))));
  return in_order((Ints)((Halves)a + (Halves)b));
}

constexpr int steps_per_partial(int largest_code) { return 32767 / (2 * 127 * largest_code); }

template <int kStep>
inline Ints dot_codes(Ints partial, Words codes, const int8_t* inputs) {
  return add_halves(partial, multiply_bytes(codes, splat(load<int32_t>(inputs + 4 * kStep))));
}

template <int kStep>
inline Ints dot_bytes(Ints partial, Words bytes, const int8_t* inputs) {
  // The unsigned operand may not pass 128, so the weights' signs move to the inputs.
  const Ints quad = splat(load<int32_t>(inputs + 4 * kStep));
  return add_halves(partial, multiply_bytes(magnitudes(bytes), times_signs(quad, bytes)));
}

inline Ints dot_pairs(Ints sum, Words a, Ints b) { return in_order(sum + multiply_halves(a, b)); }

inline Ints as_multiplier(Ints scale) { return (scale & 0xffff) | (Ints)((Words)scale << 16); }
inline Ints add_scaled(Ints sum, Ints partial, Ints multiplier) {
  return dot_pairs(sum, (Words)partial, multiplier);
}

// The halves may wrap around on the way: only their final values need to fit.
inline int32_t as_partial(int32_t first_pair, int32_t second_pair) {
  return uint16_t(first_pair) | uint32_t(second_pair) << 16;
}

}  // namespace STRETTO_NS
