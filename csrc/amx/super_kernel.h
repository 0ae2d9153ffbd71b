// The matrix unit's kernel for blocks of 256. One block's planes fill a third of the first-level
// cache, so a tile is many tokens, which pass over each block in slices.
#pragma once

#include "amx/planes.h"
#include "amx/unit.h"
#include "matrix/inputs.h"
#include "runtime/prefetch.h"

namespace STRETTO_NS::amx {

template <class Shape>
struct SuperKernel {
  using Input = InputBlock<Shape>;
  using Weights = Planes<Shape>;

  // Fewer do not repay the filling of the planes, and the sums of more leave the cache.
  static constexpr int kFewestTokens = 25, kTokens = 256;
  static constexpr int kSlice = kMostTokens, kParts = Shape::kColumns / kMostColumns;
  static_assert(kFewestTokens >= kSlice && kPanels * Weights::kCount == kSums &&
                kParts * kSums == kSlice);

  template <class Source>
  static void multiply(const StripProduct& product) {
    const auto* stored = reinterpret_cast<const typename Source::Block*>(product.weights);
    const auto* x = reinterpret_cast<const Input*>(product.inputs);
    const Unit unit(kSlice, kMostColumns);
    for (int tile = 0; tile < product.tokens.tiles; tile++) {
      const int first = product.tokens.first(tile), tokens = product.tokens.size(tile);
      TokenSums sums[kTokens];
      std::memset(sums, 0, tokens * sizeof *sums);
      for (int block = 0; block < product.blocks; block++, x += tokens) {
        Weights planes;
        planes.template fill<Source>(stored[block]);
        Prefetcher ahead(reinterpret_cast<const std::byte*>(stored + block + 1),
                         divide_up(sizeof *stored, divide_up(tokens, kSlice)), false);
        add(planes, x, tokens, sums, [&](int slice) {
          ahead.fetch_stride();
          if (block + 1 < product.blocks) return;
          product.destination.prefetch_outputs(product.strip, first + slice, kSlice);
        });
      }
      product.destination.write(sums, product.strip, first, tokens);
    }
  }

 private:
  // While the unit multiplies one slice, the vector ports finish the one before. The last slice may
  // overlap its neighbour. `meanwhile` is told of each slice's first token.
  [[gnu::flatten]] static void add(const Weights& w, const Input* x, int tokens, TokenSums* sums,
                                   auto meanwhile) {
    // Copies can stay in registers, and leave the loading to the unit.
    const typename Shape::Scales left = w.scales[0], right = w.scales[1];
    StoredSums dots;  // by panel, and then by plane
    int waiting = 0;  // the first token of the slice in `dots`
    const auto finish = [&](int row) {
      unroll<kPanels>([&](auto panel) {
        const Ints dot = dots[2 * panel][row] + (dots[2 * panel + 1][row] << Weights::kShift);
        Floats& sum = sums[waiting + row][panel];
        sum = add_block(sum, dot, panel ? right : left, x[waiting + row]);
      });
    };

    for (int next = 0; next < tokens; next += kSlice) {
      const int first = std::min(next, tokens - kSlice);
      unroll<kSums>([&](auto sum) { clear<sum>(); });
      unroll<kParts>([&](auto part) {
        load_inputs<part>(x[first].codes + part * kMostColumns, sizeof *x);
        unroll<kSums>([&](auto sum) {
          load_weights<sum>(w.steps[sum / 2][sum % 2] + part * kMostColumns / 4);
          add_product<sum, part, sum, Weights::is_signed(sum % 2)>();
          if (next) finish(part * kSums + sum);
        });
      });
      unroll<kSums>([&](auto sum) { store_sum<sum>(dots); });
      waiting = first;
      meanwhile(first);
    }
    for (int row = round_up(tokens, kSlice) - tokens; row < kSlice; row++) finish(row);
  }
};

}  // namespace STRETTO_NS::amx
