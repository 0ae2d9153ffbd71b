#include "runtime/bandwidth.h"

#include <chrono>

#include "runtime/common.h"
#include "runtime/memory.h"
#include "simd/vector.h"

namespace STRETTO_NS {

double measure_bandwidth(Workers& workers, size_t bytes) {
  constexpr size_t kChunk = 1 << 20, kAhead = 4096;
  constexpr int kPasses = 5;
  const Region memory(bytes);
  const int chunks = int(memory.size() / kChunk);
  // Untouched pages all map to one page of zeros, which would be read from the cache.
  workers.run(chunks,
              [&](int chunk, int) { std::memset(memory.data() + chunk * kChunk, 1, kChunk); });

  double best = 0;
  for (int pass = 0; pass < kPasses; pass++) {
    const auto start = std::chrono::steady_clock::now();
    workers.run(chunks, [&](int chunk, int) {
      std::byte* data = memory.data() + chunk * kChunk;
      Prefetcher ahead{data + kAhead, kCacheLine};
      Words sum{};
      for (size_t at = 0; at < kChunk; at += kCacheLine) {
        ahead.advance<1>();
        sum += load<Words>(data + at);
      }
      store(data, sum);
    });
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, double(memory.size()) / taken.count());
  }
  return best;
}

}  // namespace STRETTO_NS
