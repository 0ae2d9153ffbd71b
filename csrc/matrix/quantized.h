// The one vector kernel for products with all quantized formats.
//
// Integer sums are exact. Each output then has one float accumulator, fed block by block with one
// formula, so its bits do not depend on the tile, the thread or the number of tokens.
#pragma once

#include "matrix/blocks.h"
#include "matrix/inputs.h"
#include "matrix/sweep.h"
#ifdef STRETTO_ISA_amx
#include "amx/kernels.h"
#endif

namespace STRETTO_NS {

// From this many passes on, unpacking a strip once beats unpacking it in every pass.
inline constexpr int kManyPasses = 5;

// Loops and not `unroll`, which compiles a body for each output and takes twice as long.
template <int kTokens, class Body>
void each_output(Body&& body) {
#pragma GCC unroll 8
  for (int token = 0; token < kTokens; token++) {
#pragma GCC unroll 2
    for (int panel = 0; panel < kPanels; panel++) body(token, panel);
  }
}

// The cache lines to prefetch in each run, if at least `passes` passes share a strip's.
template <class Shape, class Source>
constexpr int lines_per_run(int passes) {
  return divide_up<int>(sizeof(typename Source::Block), Shape::kRuns * passes * kCacheLine);
}

template <class Shape, class Source, int kLines, bool kOnce = false>
struct QuantizedKernel {
  using Block = typename Source::Block;
  using Input = InputBlock<Shape>;
  using Scales = typename Shape::Scales;

  static constexpr int kSteps = Shape::kRunSteps, kGroupSteps = Shape::kGroupSteps;
  static constexpr int kPartialSteps =
      std::min(kGroupSteps, steps_per_partial(Shape::kLargestCode));
  static_assert(kGroupSteps % kPartialSteps == 0 &&
                (Shape::kZero == 0 || kPartialSteps == kGroupSteps));

  static Ints multiplier(const Scales& scales, size_t group) {
    if constexpr (Shape::kGroups > 1) return scales.groups[group];
    return as_multiplier(splat(1));
  }

  template <int kTokens>
  static void add_run(const Block* w, const Scales* const* scales, const Input* x, size_t run,
                      const Prefetcher& ahead, Ints (&dots)[kTokens][kPanels]) {
    Ints partials[kTokens][kPanels];
    unroll<kSteps>([&](auto step) {
      constexpr int kStep = step;
      const size_t group = run * (kSteps / kGroupSteps) + kStep / kGroupSteps;
      ahead.fetch<kOnce, kStep * kLines / kSteps, (kStep + 1) * kLines / kSteps>();
      const Words codes[kPanels] = {Source::codes(*w, 0, run, kStep),
                                    Source::codes(*w, 1, run, kStep)};
      const auto finish = [&](int token, int panel) {
        if constexpr ((kStep + 1) % kPartialSteps == 0) {
          Ints& dot = dots[token][panel];
          dot = add_scaled(dot, partials[token][panel], multiplier(*scales[panel], group));
        }
      };
      each_output<kTokens>([&](int token, int panel) {
        const int8_t* inputs = x[token].codes + run * 4 * kSteps;
        Ints& partial = partials[token][panel];
        if constexpr (kStep % kPartialSteps == 0) {
          partial = Shape::kZero ? splat(x[token].seeds[group]) : Ints{};
        }
        partial = Shape::kFullBytes ? dot_bytes<kStep>(partial, codes[panel], inputs)
                                    : dot_codes<kStep>(partial, codes[panel], inputs);
        // A sum of one step needs no register if finished at once. Longer ones gain by waiting.
        if constexpr (kPartialSteps == 1) finish(token, panel);
      });
      if constexpr (kPartialSteps > 1) each_output<kTokens>(finish);
    });
  }

  template <int kTokens>
  [[gnu::flatten, gnu::noinline]] static Prefetcher multiply(const Block* w, const Input* x,
                                                             int blocks, Prefetcher ahead,
                                                             TileSums& out) {
    Floats sums[kTokens][kPanels] = {};
    for (int block = 0; block < blocks; block++, w++, x += kTokens) {
      const Scales &first = Source::scales(*w, 0), &second = Source::scales(*w, 1);
      const Scales* const scales[kPanels] = {&first, &second};
      Ints dots[kTokens][kPanels] = {};
#pragma GCC unroll 1
      for (size_t run = 0; run < Shape::kRuns; run++) {
        add_run<kTokens>(w, scales, x, run, ahead, dots);
        ahead.advance();
      }
      each_output<kTokens>([&](int token, int panel) {
        Floats& sum = sums[token][panel];
        sum = add_block(sum, dots[token][panel], *scales[panel], x[token]);
      });
    }
    each_output<kTokens>([&](int token, int panel) { out[token][panel] = sums[token][panel]; });
    return ahead;
  }
};

template <class Shape, class Source>
const auto* unpack_strip(const StripProduct& product) {
  const auto* from = reinterpret_cast<const typename Source::Block*>(product.weights);
  auto* to = reinterpret_cast<typename Unpacked<Shape>::Block*>(product.scratch);
  for (int i = 0; i < product.blocks; i++) Unpacked<Shape>::template unpack<Source>(from[i], to[i]);
  return to;
}

template <class Format>
void multiply_quantized(const StripProduct& product) {
  using Shape = typename Format::Shape;
  using Source = Stored<Format>;
  constexpr int kAlone = lines_per_run<Shape, Source>(1),
                kShared = lines_per_run<Shape, Source>(kManyPasses);
  const auto* stored = reinterpret_cast<const typename Source::Block*>(product.weights);
  const Prefetcher ahead =
      weights_ahead(product, product.blocks * sizeof *stored, product.blocks * Shape::kRuns);
  if (ahead.once) {
    sweep<QuantizedKernel<Shape, Source, kAlone, true>>(stored, product, ahead);
  } else if (product.tokens.tiles < kManyPasses) {
    sweep<QuantizedKernel<Shape, Source, kAlone>>(stored, product, ahead);
  } else if constexpr (Format::kBits == 8) {
    sweep<QuantizedKernel<Shape, Source, kShared>>(stored, product, ahead);
  } else {
    sweep<QuantizedKernel<Shape, Unpacked<Shape>, kShared>>(unpack_strip<Shape, Source>(product),
                                                            product, ahead);
  }
}

template <class Format, class Source = Stored<Format>, auto kMultiply = multiply_quantized<Format>>
constexpr FormatKernels quantized_kernels(std::string_view name) {
  using Shape = typename Format::Shape;
  const FormatKernels kernels{name,
                              Shape::kColumns,
                              sizeof(typename Source::Block) / kStripRows,
                              sizeof(InputBlock<Shape>),
                              sizeof(typename Unpacked<Shape>::Block),
                              Source::pack,
                              read_quantized_row<Shape, Source>,
                              quantize_inputs<Shape>,
                              kMultiply};
#ifdef STRETTO_ISA_amx
  return amx::with_unit<Shape, Source, kMultiply>(kernels);
#else
  return kernels;
#endif
}

}  // namespace STRETTO_NS
