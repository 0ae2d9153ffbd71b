// Fetching memory before it is needed, so that waiting for it overlaps with arithmetic.
#pragma once

#include <cstdint>

#include "runtime/common.h"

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

// A cursor that a kernel moves a little on each iteration.
struct Prefetcher {
  const std::byte* at;
  uint32_t stride;
  bool bypass;

  Prefetcher(const std::byte* start, size_t stride, bool read_once)
      : at(start), stride(uint32_t(stride)), bypass(read_once && kBypassCaches) {}

  // Lines kFirst up to kEnd, counted from the cursor, for a kernel that has no time to branch.
  template <bool kBypass, int kFirst, int kEnd>
  [[gnu::always_inline]] void fetch() const {
    for (int line = kFirst; line < kEnd; line++) {
#if defined(__x86_64__)
      // Compilers gather the builtin into bursts, which cost a tenth of the bandwidth. Volatile
      // statements keep their places among the kernels' volatile products.
      if constexpr (kBypass) {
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
    bypass ? fetch<true, 0, kLines>() : fetch<false, 0, kLines>();
    advance();
  }
};

}  // namespace STRETTO_NS
