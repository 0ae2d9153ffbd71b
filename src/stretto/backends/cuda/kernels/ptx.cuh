// All that is written in PTX. So no header of the toolkit is needed, and an emulator can replace
// it.
#pragma once

#include "types.cuh"

inline Half to_half(float value) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

inline float to_float(Half half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

inline Pair subtract(Pair a, Pair b) {
  asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

inline Pair multiply_add(Pair a, Pair b, Pair c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// A warp adds to 16 x 8 sums the products of 16 rows and 8 columns, each of 32 halves.
// Lane 4g + q brings a quarter of rows g and g + 8 and of column g: the same quarter of each, which
// q names. It holds the sums of those two rows, in that order, with columns 2q and 2q + 1.
inline void accumulate(float (&sums)[4], Eight upper, Eight lower, Eight column) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper.pairs[i]), "r"(lower.pairs[i]), "r"(upper.pairs[i + 1]),
          "r"(lower.pairs[i + 1]), "r"(column.pairs[i]), "r"(column.pairs[i + 1]));
  }
#else
#pragma unroll
  for (int i = 0; i < 4; i++) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper.pairs[i]), "r"(lower.pairs[i]), "r"(column.pairs[i]));
  }
#endif
}
