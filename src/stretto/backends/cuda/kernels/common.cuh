// A kernel is a struct of its arguments with `void run(int block) const`. Blocks are all one size.
#pragma once

#include "ptx.cuh"

constexpr int kLanes = 32, kWarps = 8, kThreads = kLanes * kWarps;
constexpr u32 kWholeWarp = 0xffffffff;
constexpr float kLargestHalf = 65504;
constexpr float kLowest = -3e38f;  // unlike infinity, it can be subtracted from itself

inline int lane() { return threadIdx.x % kLanes; }
inline int warp() { return threadIdx.x / kLanes; }
inline int quarter() { return threadIdx.x % 4; }  // these two are q and g of `accumulate`
inline int eighth() { return lane() / 4; }
inline i64 thread_number(int block) { return i64(block) * kThreads + threadIdx.x; }

constexpr int divide_up(int n, int divisor) { return (n + divisor - 1) / divisor; }
constexpr int round_up(int n, int multiple) { return divide_up(n, multiple) * multiple; }

// Takes the fastest of the coordinates that a number stands for.
template <class Number>
int split_off(Number& number, int extent) {
  const int coordinate = number % extent;
  number /= extent;
  return coordinate;
}

// Over runs of that many lanes. All of them get the result.
template <int kWidth = kLanes, class T, class Combine>
T reduce(T value, Combine combine) {
#pragma unroll
  for (int step = kWidth / 2; step; step /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
  }
  return value;
}

template <int kWidth = kLanes, class T>
T sum_of(T value) {
  return reduce<kWidth>(value, [](T a, T b) { return a + b; });
}

template <int kWidth = kLanes, class T>
T most_of(T value) {
  return reduce<kWidth>(value, [](T a, T b) { return a > b ? a : b; });
}

template <class Combine>
float reduce_block(float value, Combine combine) {
  __shared__ float parts[kWarps];
  value = reduce(value, combine);
  if (lane() == 0) parts[warp()] = value;
  __syncthreads();
  value = reduce<kWarps>(parts[lane() % kWarps], combine);
  __syncthreads();
  return value;
}

inline float block_sum(float value) {
  return reduce_block(value, [](float a, float b) { return a + b; });
}

inline float block_most(float value) {
  return reduce_block(value, [](float a, float b) { return fmaxf(a, b); });
}

// Higher for a larger value and, among equals, for a lower index. Even NaNs are in order.
inline u64 rank_key(float value, int index) {
  const u32 bits = __float_as_uint(value + 0.f);
  return u64(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~u32(index);
}

inline int count_above(const u64* keys, int count, u64 key) {
  int above = 0;
  for (int i = 0; i < count; i++) above += keys[i] > key;
  return above;
}

inline Pair pair_of(float first, float second) {
  return to_half(first) | Pair(to_half(second)) << 16;
}
inline Pair twice(Half half) { return half * 0x10001u; }

// The two low bytes, as two numbers of 16 bits
inline u32 spread(u32 bytes) { return __byte_perm(bytes, 0, 0x4140); }

// Two whole numbers below 1024, less `zero`. At 1024, which is 0x6400, a half's last bit is
// worth 1.
inline Pair pair_of_codes(u32 codes, int zero) {
  return subtract(codes | twice(0x6400), twice(0x6400 + zero));
}

// A NaN stays one, so that broken weights are noticed.
inline Half saturated(float value) {
  return to_half(fabsf(value) > kLargestHalf ? copysignf(kLargestHalf, value) : value);
}

// Two kernels that do not depend on each other, in one launch
template <class First, class Second>
struct Both {
  First first;
  Second second;
  int first_blocks;

  void run(int block) const {
    block < first_blocks ? first.run(block) : second.run(block - first_blocks);
  }
};
