// Fetching memory before it is needed, so that waiting for it overlaps with arithmetic.
#pragma once

#include <cstdint>

#include "runtime/common.h"
#include "simd/vector.h"

namespace STRETTO_NS {

// How far a stream is fetched ahead: somewhat more than the memory's latency times its bandwidth.
inline constexpr size_t kStreamAhead = 6144;

// Whether to fetch data that is read once past the outer caches. On AMD's cores that is faster,
// and keeps activations and the interpreter cached. Intel's lose their second-level prefetching.
inline const bool kBypassCaches = [] {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return bool(__builtin_cpu_is("amd"));
#else
  return false;
#endif
}();

// Intel's server cores can await three times as many lines in the second-level cache as in the
// first. So a long stream is fetched in two stages, and all else only as far as the second level.
inline constexpr bool kFetchesInStages = kHasMatrixUnit;
inline constexpr int kStageAhead = 8192;

// A cursor that a kernel moves a little on each iteration.
struct Prefetcher {
  const std::byte* at;
  uint32_t stride;
  bool once;  // whether to fetch in this CPU's own way for data that is read once

  Prefetcher(const std::byte* start, size_t stride, bool read_once)
      : at(start),
        stride(uint32_t(stride)),
        once(read_once && (kBypassCaches || kFetchesInStages)) {}

  // Lines kFirst up to kEnd, counted from the cursor, for a kernel that has no time to branch.
  template <bool kOnce, int kFirst, int kEnd>
  [[gnu::always_inline]] void fetch() const {
    for (int line = kFirst; line < kEnd; line++) {
#if defined(__x86_64__)
      // Compilers gather the builtin into bursts, which cost a tenth of the bandwidth. Volatile
      // statements keep their places among the kernels' volatile products.
      if constexpr (kFetchesInStages) {
        asm volatile("prefetcht1 %0" ::"m"(at[line * kCacheLine + (kOnce ? kStageAhead : 0)]));
        if constexpr (kOnce) asm volatile("prefetcht0 %0" ::"m"(at[line * kCacheLine]));
      } else if constexpr (kOnce) {
        asm volatile("prefetchnta %0" ::"m"(at[line * kCacheLine]));
      } else {
        asm volatile("prefetcht0 %0" ::"m"(at[line * kCacheLine]));
      }
#else
      __builtin_prefetch(at + line * kCacheLine);
#endif
    }
  }
  void advance() { at += stride; }

  template <int kLines = 1>
  void fetch_and_advance() {
    once ? fetch<true, 0, kLines>() : fetch<false, 0, kLines>();
    advance();
  }

  // For a stride that is not known when compiling.
  void fetch_stride() {
    for (uint32_t i = 0; i < stride; i += kCacheLine) __builtin_prefetch(at + i, 0, 2);
    advance();
  }
};

}  // namespace STRETTO_NS
