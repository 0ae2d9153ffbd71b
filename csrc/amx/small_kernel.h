// The matrix unit's kernel for blocks of 32. Every product must leave the unit to be scaled, so the
// vector ports set the pace, and a tile is as many tokens as their registers hold sums for.
#pragma once

#include "amx/planes.h"
#include "amx/unit.h"
#include "matrix/blocks.h"
#include "matrix/inputs.h"
#include "matrix/sweep.h"

namespace STRETTO_NS::amx {

template <class Shape>
struct SmallKernel {
  using Input = InputBlock<Shape>;
  using Weights = Planes<Shape>;

  // Fewer do not repay the filling of the planes.
  static constexpr int kFewestTokens = 80, kTokens = 14;
  // A smaller tile is multiplied like a full one, with whatever lies after its inputs.
  static_assert(kTokens * sizeof(Input) <= kInputPadding);
  static_assert(sizeof(Weights) <= sizeof(typename Unpacked<Shape>::Block));  // as scratch is

  template <class Source>
  static void multiply(const StripProduct& product) {
    const auto* stored = reinterpret_cast<const typename Source::Block*>(product.weights);
    const auto* x = reinterpret_cast<const Input*>(product.inputs);
    auto* planes = reinterpret_cast<Weights*>(product.scratch);
    for (int i = 0; i < product.blocks; i++) planes[i].template fill<Source>(stored[i]);
    Prefetcher ahead =
        weights_ahead(product, product.blocks * sizeof *stored, divide_up(product.blocks, 2));
    const Unit unit(kTokens, Shape::kColumns);
    for (int tile = 0; tile < product.tokens.tiles; tile++) {
      const int first = product.tokens.first(tile), tokens = product.tokens.size(tile);
      product.destination.prefetch_outputs(product.strip, first, tokens);
      TokenSums sums[kTokens];
      ahead = multiply_tile(planes, x + size_t(first) * product.blocks, product.blocks, tokens,
                            ahead, sums);
      product.destination.write(sums, product.strip, first, tokens);
    }
  }

 private:
  // Products are numbered in fours, by block and then by panel, and product n goes to sum n.
  // Starting one loads the operands of later ones, from its own block and the next.
  template <int n>
  static void start(const Weights* w, const Input* x, size_t tokens, size_t block, size_t next) {
    clear<n>();
    add_product<n, n / 2, n, Weights::is_signed(0)>();
    load_weights<n + 1>(n % 2 ? w[next].steps[0][0] : w[block].steps[1][0]);
    if constexpr (n % 2 == 0) load_inputs<n / 2 + 1>(x[next * tokens].codes, sizeof *x);
  }

  // The stages of a product lie far apart, since the unit's latency is more than the CPU can look
  // past. This stores product n + 2, starts n + 4, and adds n to the sums.
  template <int n>
  static void advance(const Weights* w, const Input* x, size_t tokens, size_t block, size_t last,
                      StoredSums& dots, TokenSums (&sums)[kTokens]) {
    store_sum<n + 2>(dots);
    start<n>(w, x, tokens, std::min(block + 2, last), std::min(block + 3, last));
    const typename Shape::Scales& scales = w[block].scales[n % 2];
#pragma GCC unroll 16
    for (int token = 0; token < kTokens; token++) {
      Floats sum = add_block(sums[token][n % 2], dots[n][token], scales, x[block * tokens + token]);
      asm volatile("" : "+v"(sum));  // or GCC moves all the adding to the loop's end
      sums[token][n % 2] = sum;
    }
  }

  // Products past the last block repeat it, and are not used.
  [[gnu::flatten, gnu::noinline]] static Prefetcher multiply_tile(const Weights* w, const Input* x,
                                                                  size_t blocks, size_t tokens,
                                                                  Prefetcher ahead,
                                                                  TokenSums* out) {
    const size_t last = blocks - 1;
    TokenSums sums[kTokens] = {};
    StoredSums dots;
    load_inputs<0>(x->codes, sizeof *x);
    load_weights<0>(w->steps[0][0]);
    unroll<kSums>([=](auto n) {
      start<n>(w, x, tokens, std::min<size_t>(n / 2, last), std::min<size_t>(n / 2 + 1, last));
    });
    store_sum<0>(dots);
    store_sum<1>(dots);
    for (size_t block = 0; block <= last; block += 2) {
      advance<0>(w, x, tokens, block, last, dots, sums);
      advance<1>(w, x, tokens, block, last, dots, sums);
      ahead.fetch_stride();
      if (block == last) break;
      advance<2>(w, x, tokens, block + 1, last, dots, sums);
      advance<3>(w, x, tokens, block + 1, last, dots, sums);
    }
#pragma GCC unroll 32
    for (int i = 0; i < kTokens * kPanels; i++)
      out[i / kPanels][i % kPanels] = sums[i / kPanels][i % kPanels];
    return ahead;
  }
};

}  // namespace STRETTO_NS::amx
