// The one matrix kernel for all quantized formats.
//
// Integer sums are exact. Each output then has one float accumulator, fed block by block with one
// formula, so its bits do not depend on the tile, the thread or the number of tokens.
#pragma once

#include "matrix/blocks.h"
#include "matrix/sweep.h"
#include "simd/math.h"

namespace STRETTO_NS {

// From this many passes on, unpacking a strip once beats unpacking it in every pass.
inline constexpr int kManyPasses = 5;

// One token's inputs to one block, as bytes, with the sums that the format's offsets need.
template <class Format>
struct InputBlock {
  int8_t codes[Format::kColumns];
  float scale;
  union {
    int32_t seeds[Format::kGroups];  // -kZero * sum: a group's partial sum starts from it
    int16_t sums[Format::kGroups];   // for minima per group
    float total;                     // for one minimum per block
  };
};

template <class Format>
[[gnu::flatten]] void quantize_inputs(const float* x, int blocks, std::byte* to, int tile_tokens) {
  static_assert(Format::kZero == 0 || !Format::kHasMinimum);
  auto* out = reinterpret_cast<InputBlock<Format>*>(to);
  for (int block = 0; block < blocks; block++, x += Format::kColumns, out += tile_tokens) {
    const Floats magnitude = largest_magnitude<Format::kColumns>(x);
    const Floats factor = byte_factor(magnitude);
    out->scale = magnitude[0] * (1.f / 127);
    for (int group = 0; group < Format::kGroups; group++) {
      Ints sum{};
      unroll<kGroupColumns<Format> / kLanes>([&](auto vector) {
        const int column = group * kGroupColumns<Format> + vector * kLanes;
        const Ints codes = round_to_ints(load<Floats>(x + column) * factor);
        store_bytes(out->codes + column, codes);
        sum += codes;
      });
      if constexpr (Format::kZero != 0) {
        const Ints pairs = sum_lanes<4>(sum + swap_lanes<1>(sum));
        out->seeds[group] = as_partial(-Format::kZero * pairs[0], -Format::kZero * pairs[2]);
      } else if constexpr (Format::kHasMinimum && Format::kGroups > 1) {
        out->sums[Format::minimum_slot(group)] = int16_t(sum_lanes(sum)[0]);
      } else if constexpr (Format::kHasMinimum) {
        out->total = float(sum_lanes(sum)[0]) * out->scale;
      }
    }
  }
}

// kPasses is the fewest passes that will share the prefetching of a strip.
template <class Format, class Source, int kPasses, bool kBypass = false>
struct QuantizedKernel {
  using Block = typename Source::Block;
  using Input = InputBlock<Format>;
  using Scales = typename Format::Scales;

  static constexpr int kLinesPerGroup = divide_up<int>(sizeof(typename Stored<Format>::Block),
                                                       Format::kGroups * kPasses * kCacheLine);
  static constexpr bool kFullBytes = Format::kBits == 8;
  static constexpr int kSteps = kGroupSteps<Format>;
  static constexpr int kLargestCode = Format::kZero ? Format::kZero : (1 << Format::kBits) - 1;
  static constexpr int kPartialSteps =
      kFullBytes ? kSteps : std::min(kSteps, steps_per_partial(kLargestCode));
  static_assert(kSteps % kPartialSteps == 0 && (Format::kZero == 0 || kPartialSteps == kSteps));

  template <int kTokens, class Body>
  static void each_output(Body&& body) {
    unroll<kTokens>([&](auto token) { unroll<kPanels>([&](auto panel) { body(token, panel); }); });
  }

  template <int kTokens>
  static void add_group(const Block* w, const Scales* const* scales, const Input* x, size_t group,
                        const Prefetcher& ahead, Ints (&dots)[kTokens][kPanels]) {
    unroll<kSteps / kPartialSteps>([&](auto part) {
      Ints partial[kTokens][kPanels];
      each_output<kTokens>([&](auto token, auto panel) {
        partial[token][panel] = Format::kZero ? splat(x[token].seeds[group]) : Ints{};
      });
      unroll<kPartialSteps>([&](auto offset) {
        constexpr int kStep = decltype(part)::value * kPartialSteps + offset;
        ahead.fetch<kBypass, kStep * kLinesPerGroup / kSteps,
                    (kStep + 1) * kLinesPerGroup / kSteps>();
        const Words codes[kPanels] = {Source::codes(*w, 0, group, kStep),
                                      Source::codes(*w, 1, group, kStep)};
        each_output<kTokens>([&](auto token, auto panel) {
          const int8_t* inputs = x[token].codes + group * kGroupColumns<Format>;
          Ints& sum = partial[token][panel];
          sum = kFullBytes ? dot_bytes<kStep>(sum, codes[panel], inputs)
                           : dot_codes<kStep>(sum, codes[panel], inputs);
        });
      });
      each_output<kTokens>([&](auto token, auto panel) {
        Ints& dot = dots[token][panel];
        if constexpr (Format::kGroups > 1) {
          dot = add_scaled(dot, partial[token][panel], scales[panel]->groups[group]);
        } else {
          dot += kFullBytes ? partial[token][panel] : widen(partial[token][panel]);
        }
      });
    });
  }

  static Floats add_block(Floats sum, Ints dot, const Scales& scales, const Input& x) {
    Floats block = scales.scale * to_floats(dot);
    if constexpr (Format::kHasMinimum && Format::kGroups > 1) {
      Ints offset{};
      unroll<Format::kGroups / 2>([&](auto pair) {
        offset = dot_pairs(offset, scales.minima[pair], splat(load<int32_t>(x.sums + 2 * pair)));
      });
      block = fma(scales.minimum, to_floats(offset), block);
    } else if constexpr (Format::kHasMinimum) {
      sum = fma(scales.minimum, splat(x.total), sum);
    }
    return fma(block, splat(x.scale), sum);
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
      for (size_t group = 0; group < Format::kGroups; group++) {
        add_group<kTokens>(w, scales, x, group, ahead, dots);
        ahead.advance();
      }
      each_output<kTokens>([&](auto token, auto panel) {
        Floats& sum = sums[token][panel];
        sum = add_block(sum, dots[token][panel], *scales[panel], x[token]);
      });
    }
    each_output<kTokens>([&](auto token, auto panel) { out[token][panel] = sums[token][panel]; });
    return ahead;
  }
};

template <class Format>
void multiply_quantized(const StripProduct& product) {
  const auto* stored = reinterpret_cast<const typename Stored<Format>::Block*>(product.weights);
  const Prefetcher ahead =
      weights_ahead(product, product.blocks * sizeof *stored, product.blocks * Format::kGroups);
  if (ahead.bypass) {
    sweep<QuantizedKernel<Format, Stored<Format>, 1, true>>(stored, product, ahead);
  } else if (product.tokens.tiles < kManyPasses) {
    sweep<QuantizedKernel<Format, Stored<Format>, 1>>(stored, product, ahead);
  } else if constexpr (Format::kBits == 8) {
    sweep<QuantizedKernel<Format, Stored<Format>, kManyPasses>>(stored, product, ahead);
  } else {
    auto* plain = reinterpret_cast<typename Unpacked<Format>::Block*>(product.scratch);
    for (int i = 0; i < product.blocks; i++) Unpacked<Format>::unpack(stored[i], plain[i]);
    sweep<QuantizedKernel<Format, Unpacked<Format>, kManyPasses>>(plain, product, ahead);
  }
}

template <class Format>
constexpr FormatKernels quantized_kernels(std::string_view name) {
  return {name,
          Format::kColumns,
          Stored<Format>::kRowBytes,
          sizeof(InputBlock<Format>),
          sizeof(typename Unpacked<Format>::Block),
          Stored<Format>::pack,
          Stored<Format>::read_row,
          quantize_inputs<Format>,
          multiply_quantized<Format>};
}

}  // namespace STRETTO_NS
