// The one matrix kernel for all quantized formats.
//
// Integer sums are exact. Each output then has one float accumulator, fed block by block with one
// formula, so its bits do not depend on the tile, the thread or the number of tokens.
#pragma once

#include "matrix/formats.h"
#include "matrix/sweep.h"
#include "simd/math.h"

namespace STRETTO_NS {

// From this many passes on, unpacking a strip once beats unpacking it in every pass.
inline constexpr int kManyPasses = 5;

template <class Format>
inline constexpr int kGroupColumns = Format::kColumns / Format::kGroups;

// A step multiplies four columns.
template <class Format>
inline constexpr int kGroupSteps = kGroupColumns<Format> / 4;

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

// The kernel reads weights either as they are stored, which is how a Format reads them, or with
// the very same codes and scales laid out plainly.
template <class Format>
struct Unpacked {
  static constexpr int kUnrolledGroups = 1;

  struct Block {
    Words codes[Format::kGroups][kGroupSteps<Format>];
    typename Format::Scales scales;
  };
  static Words codes(const Block& block, unsigned group, unsigned step) {
    return block.codes[group][step];
  }
  static const auto& scales(const Block& block) { return block.scales; }

  [[gnu::flatten]] static void unpack(const typename Format::Block& from, Block& to) {
    unroll<Format::kGroups>([&](auto group) {
      unroll<kGroupSteps<Format>>(
          [&](auto step) { to.codes[group][step] = Format::codes(from, group, step); });
    });
    to.scales = Format::scales(from);
  }
};

// kPasses is the fewest passes that will share the prefetching of a strip.
template <class Format, class Source, int kPasses>
struct QuantizedKernel {
  using Block = typename Source::Block;
  using Input = InputBlock<Format>;
  using Scales = typename Format::Scales;

  static constexpr int kLinesPerGroup = divide_up<int>(kPanels * sizeof(typename Format::Block),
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
  static void add_group(const Block* w, const Scales* const* scales, const Input* x, unsigned group,
                        Ints (&dots)[kTokens][kPanels]) {
    unroll<kSteps / kPartialSteps>([&](auto part) {
      Ints partial[kTokens][kPanels];
      each_output<kTokens>([&](auto token, auto panel) {
        partial[token][panel] = Format::kZero ? splat(x[token].seeds[group]) : Ints{};
      });
      unroll<kPartialSteps>([&](auto offset) {
        constexpr int kStep = decltype(part)::value * kPartialSteps + offset;
        const Words codes[kPanels] = {Source::codes(w[0], group, kStep),
                                      Source::codes(w[1], group, kStep)};
        each_output<kTokens>([&](auto token, auto panel) {
          const int8_t* inputs = x[token].codes + group * size_t{kGroupColumns<Format>};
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
    for (int block = 0; block < blocks; block++, w += kPanels, x += kTokens) {
      const Scales &first = Source::scales(w[0]), &second = Source::scales(w[1]);
      const Scales* const scales[kPanels] = {&first, &second};
      Ints dots[kTokens][kPanels] = {};
#pragma GCC unroll 1
      for (unsigned run = 0; run < Format::kGroups / Source::kUnrolledGroups; run++) {
        unroll<Source::kUnrolledGroups>([&](auto offset) {
          ahead.advance<kLinesPerGroup>();
          add_group<kTokens>(w, scales, x, run * Source::kUnrolledGroups + offset, dots);
        });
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
  const auto* stored = reinterpret_cast<const typename Format::Block*>(product.weights);
  const int count = product.blocks * kPanels;
  const Prefetcher ahead =
      weights_ahead(product, count * sizeof *stored, product.blocks * Format::kGroups);
  if (product.tokens.tiles < kManyPasses) {
    sweep<QuantizedKernel<Format, Format, 1>>(stored, product, ahead);
  } else if constexpr (Format::kBits == 8) {
    sweep<QuantizedKernel<Format, Format, kManyPasses>>(stored, product, ahead);
  } else {
    auto* plain = reinterpret_cast<typename Unpacked<Format>::Block*>(product.scratch);
    for (int i = 0; i < count; i++) Unpacked<Format>::unpack(stored[i], plain[i]);
    sweep<QuantizedKernel<Format, Unpacked<Format>, kManyPasses>>(plain, product, ahead);
  }
}

template <class Format>
void pack_quantized_row(const std::byte* from, int blocks, std::byte* strip, int row) {
  using Block = typename Format::Block;
  Block* to = reinterpret_cast<Block*>(strip) + row / kLanes;
  const int lane = row % kLanes;
  for (int block = 0; block < blocks; block++, from += sizeof(Block) / kLanes, to += kPanels) {
    const std::byte* halves = from + (Format::kHalvesFirst ? 0 : 4 * Block::kWords);
    const std::byte* words = from + (Format::kHalvesFirst ? 2 * Block::kHalves : 0);
    for (int i = 0; i < Block::kHalves; i++) to->halves[i][lane] = load<Half>(halves + 2 * i);
    for (int i = 0; i < Block::kWords; i++) {
      to->words[i][lane] = Format::repack_word(i, load<uint32_t>(words + 4 * i));
    }
  }
}

template <class Format>
void read_quantized_row(const std::byte* strip, int row, int blocks, float* to) {
  const auto* from = reinterpret_cast<const typename Format::Block*>(strip) + row / kLanes;
  const int lane = row % kLanes;
  for (int block = 0; block < blocks; block++, from += kPanels) {
    typename Unpacked<Format>::Block plain;
    Unpacked<Format>::unpack(*from, plain);
    for (int group = 0; group < Format::kGroups; group++) {
      float scale = plain.scales.scale[lane], minimum = 0;
      if constexpr (Format::kHasMinimum) minimum = plain.scales.minimum[lane];
      if constexpr (Format::kGroups > 1) scale *= int16_t(plain.scales.groups[group][lane]);
      if constexpr (Format::kGroups > 1 && Format::kHasMinimum) {
        const int slot = Format::minimum_slot(group);
        minimum *= uint16_t(plain.scales.minima[slot / 2][lane] >> slot % 2 * 16);
      }
      for (int column = 0; column < kGroupColumns<Format>; column++) {
        const uint32_t code = plain.codes[group][column / 4][lane] >> column % 4 * 8;
        *to++ = scale * int8_t(code - Format::kZero) + minimum;
      }
    }
  }
}

template <class Format>
constexpr FormatKernels quantized_kernels(std::string_view name) {
  return {name,
          Format::kColumns,
          sizeof(typename Format::Block) / kLanes,
          sizeof(InputBlock<Format>),
          kPanels * sizeof(typename Unpacked<Format>::Block),
          pack_quantized_row<Format>,
          read_quantized_row<Format>,
          quantize_inputs<Format>,
          multiply_quantized<Format>};
}

}  // namespace STRETTO_NS
