// NEON with the dot-product extension. vector.h says what each name must do.
#pragma once

#include <arm_neon.h>

namespace STRETTO_NS {
inline constexpr int kLanes = 4;
}
#include "simd/types.h"

namespace STRETTO_NS {

inline constexpr int kTileTokens = 5;
inline constexpr int kAccumulators = 24;
inline constexpr int kByteBias = 0;

inline Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Ints round_to_ints(Floats x) { return vcvtnq_s32_f32(x); }
inline Floats load_halves(const Half* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}
inline void store_halves(Half* to, Floats x) { store(to, vcvt_f16_f32(x)); }
inline Words load_shorts(const uint16_t* from) { return vmovl_u16(vld1_u16(from)); }
inline Ints load_bytes(const int8_t* from) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(load<int32_t>(from))))));
}
inline void store_bytes(int8_t* to, Ints x) {
  const int16x4_t shorts = vmovn_s32(x);
  store(to, vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0));
}

inline Words look_up(const ByteTable& table, Words bytes) {
  return (Words)vqtbl1q_s8(vld1q_s8(table.data()), (uint8x16_t)bytes);
}
inline Words gather(const uint32_t* table, Words indices) {
  return Words{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

// One load of inputs serves four steps, because the instruction picks its lane for free.
template <int kStep>
inline Ints dot_codes(Ints partial, Words codes, const int8_t* inputs) {
  return vdotq_laneq_s32(partial, (int8x16_t)codes, vld1q_s8(inputs + kStep / 4 * 16), kStep % 4);
}

template <int kStep>
inline Ints dot_bytes(Ints sum, Words bytes, const int8_t* inputs) {
  return dot_codes<kStep>(sum, bytes, inputs);
}

inline Ints dot_pairs(Ints sum, Words a, Ints b) {
  const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
  return sum + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

}  // namespace STRETTO_NS
