#include "attention/move.h"

#include <cmath>
#include <complex>

namespace STRETTO_NS {
namespace {

class Turner {
 public:
  explicit Turner(const KeyRope& rope) : rope_(rope) {}

  void turn(float* dims, int positions) {
    if (positions == 0) return;
    const int pairs = int(rope_.frequencies.size());
    for (int pair = 0; pair < pairs; pair++) {
      if (positions != positions_) {
        factors_[pair] = std::polar(1.0, double(positions) * rope_.frequencies[pair]);
      }
      float& first = dims[rope_.adjacent ? 2 * pair : pair];
      float& second = dims[rope_.adjacent ? 2 * pair + 1 : pair + pairs];
      const float x = first, cosine = factors_[pair].real(), sine = factors_[pair].imag();
      first = x * cosine - second * sine;
      second = x * sine + second * cosine;
    }
    positions_ = positions;
  }

 private:
  const KeyRope& rope_;
  int positions_ = 0;  // that the factors are for
  std::complex<float> factors_[kLargestHead / 2];
};

}  // namespace

void move_layer(Workers& workers, PageCache& cache, int index, const Move& move,
                const KeyRope& rope) {
  const PageCache::Layer& layer = cache.layer(index);
  const size_t count = move.sources.size();
  require(move.targets.size() == count && move.turns.size() == count, "a move is ragged");
  for (const std::vector<int>* places : {&move.sources, &move.targets}) {
    for (const int place : *places) {
      require(place >= 0 && place / kPageTokens < cache.pages(), "a page is outside the cache");
    }
  }
  require(rope.width <= layer.key_size && 2 * int(rope.frequencies.size()) <= rope.width,
          "the frequencies do not fit the head");

  const size_t stride = round_up(std::max(layer.key_size, layer.value_size), kCacheBlock);
  const Region scratch(workers.size() * count * stride * sizeof(float));
  workers.run(2 * layer.heads, [&](int task, int thread) {
    const bool of_keys = task % 2 == 0;
    const CacheKernels& format = of_keys ? cache.keys : cache.values;
    const int size = of_keys ? layer.key_size : layer.value_size;
    const auto sheet = [&](int place) {
      return of_keys ? cache.key_sheet(layer, place / kPageTokens, task / 2)
                     : cache.value_sheet(layer, place / kPageTokens, task / 2);
    };
    float* rows = reinterpret_cast<float*>(scratch.data()) + thread * count * stride;
    Turner turner(rope);
    for (size_t row = 0; row < count; row++) {
      const int place = move.sources[row];
      (of_keys ? format.read_key : format.read_value)(sheet(place), size, place % kPageTokens,
                                                      rows + row * stride);
      if (of_keys) turner.turn(rows + row * stride + size - rope.width, move.turns[row]);
    }
    for (size_t row = 0; row < count; row++) {
      const int place = move.targets[row];
      (of_keys ? format.write_key : format.write_value)(sheet(place), size, place % kPageTokens,
                                                        rows + row * stride);
    }
  });
}

}  // namespace STRETTO_NS
