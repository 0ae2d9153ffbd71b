// Fetching memory before it is needed, so that waiting for it overlaps with arithmetic.
#pragma once

#include <cstdint>

#include "runtime/common.h"

namespace STRETTO_NS {

// How far a stream is fetched ahead. It must cover the memory's latency and also a whole block of
// a strip, which is not read in order; and it must fit into the first-level cache.
inline constexpr size_t kStreamAhead = 12288;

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
class Prefetcher {
 public:
  Prefetcher(const std::byte* start, size_t stride, bool read_once)
      : at_(start), stride_(uint32_t(stride)), bypass_(read_once && kBypassCaches) {}

  template <int kLines>
  void advance() {
    if (bypass_) {
      for (int line = 0; line < kLines; line++) __builtin_prefetch(at_ + line * kCacheLine, 0, 0);
    } else {
      for (int line = 0; line < kLines; line++) __builtin_prefetch(at_ + line * kCacheLine);
    }
    at_ += stride_;
  }

 private:
  const std::byte* at_;
  uint32_t stride_;
  bool bypass_;
};

}  // namespace STRETTO_NS
