// Runs a tile kernel over all the tokens of a step.
#pragma once

#include "matrix/kernels.h"
#include "runtime/prefetch.h"

namespace STRETTO_NS {

// One pass over a strip reads just ahead of itself. Several passes find the strip in the cache,
// and share the work of fetching the next one. A pass advances the cursor `advances` times.
inline Prefetcher weights_ahead(const StripProduct& product, size_t strip_bytes, int advances) {
  const size_t passes = product.tokens.tiles;
  return {product.weights + (passes == 1 ? kStreamAhead : strip_bytes),
          divide_up(strip_bytes, passes * advances), passes == 1};
}

template <class Kernel, int kMostTokens = kTileTokens>
void sweep(const typename Kernel::Block* weights, const StripProduct& product, Prefetcher ahead) {
  const auto* inputs = reinterpret_cast<const typename Kernel::Input*>(product.inputs);
  for (int tile = 0; tile < product.tokens.tiles; tile++) {
    const int first = product.tokens.first(tile), count = product.tokens.size(tile);
    product.destination.prefetch(product.strip, first, count);
    TileSums sums;
    with_constant<kMostTokens>(count, [&](auto tokens) {
      ahead = Kernel::template multiply<tokens>(weights, inputs + size_t(first) * product.blocks,
                                                product.blocks, ahead, sums);
    });
    product.destination.write(sums, product.strip, first, count);
  }
}

}  // namespace STRETTO_NS
