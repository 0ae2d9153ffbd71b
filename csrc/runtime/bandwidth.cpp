#include "runtime/bandwidth.h"

#include "runtime/prefetch.h"
#include "simd/vector.h"

namespace STRETTO_NS {

constexpr size_t kChunk = 1 << 20;

BandwidthProbe::BandwidthProbe(std::shared_ptr<Workers> workers, size_t bytes)
    : workers_(workers), memory_(bytes) {
  // Untouched pages all map to one page of zeros, which would be read from the cache.
  std::memset(memory_.data(), 1, memory_.size());
}

double BandwidthProbe::bytes_per_second() {
  const Stopwatch stopwatch;
  workers_->run(int(memory_.size() / kChunk), [&](int chunk, int) {
    std::byte* data = memory_.data() + chunk * kChunk;
    Prefetcher ahead(data + kStreamAhead, kCacheLine, true);
    Words sum{};
    for (size_t at = 0; at < kChunk; at += kCacheLine) {
      ahead.fetch_and_advance();
      sum += load<Words>(data + at);
    }
    store(data, sum);
  });
  return double(memory_.size()) / stopwatch.seconds();
}

}  // namespace STRETTO_NS
