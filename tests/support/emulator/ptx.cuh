// Takes the place of the back end's ptx.cuh, and of what NVRTC has built in.
#pragma once

#include <math.h>
#include <stdlib.h>

#include "threads.h"
#include "types.cuh"

#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __forceinline__
#define __shared__ static
#define __expf expf
#define __popc __builtin_popcount

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline int atomicAdd(int* counter, int step) { return (*counter += step) - step; }

inline u32 __byte_perm(u32 low, u32 high, u32 choices) {
  u32 result = 0;
  for (int i = 0; i < 4; i++) {
    result |= u32((u64(high) << 32 | low) >> 8 * (choices >> 4 * i & 7) & 255) << 8 * i;
  }
  return result;
}

template <class T>
T __shfl_xor_sync(u32, T value, int distance) {
  const auto* lanes = exchange(&value, sizeof value);
  __builtin_memcpy(&value, lanes[threadIdx.x % 32 ^ distance].bytes, sizeof value);
  return value;
}

inline Half to_half(float value) { return __builtin_bit_cast(Half, _Float16(value)); }
inline float to_float(Half half) { return __builtin_bit_cast(_Float16, half); }

inline Pair multiply_add(Pair a, Pair b, Pair c) {
  const auto one = [](Half a, Half b, Half c) {
    return to_half(fmaf(to_float(a), to_float(b), to_float(c)));
  };
  return one(a, b, c) | Pair(one(a >> 16, b >> 16, c >> 16)) << 16;
}

inline Pair subtract(Pair a, Pair b) { return multiply_add(b, 0xbc00bc00, a); }

inline void accumulate(float (&sums)[4], Eight upper, Eight lower, Eight column) {
  const Eight parts[] = {upper, lower, column};
  accumulate_in_warp(sums, parts);
}
