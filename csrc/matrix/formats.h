// Quantized formats. A format only says where a GGUF block keeps its codes and what its scales
// mean; layout.h and quantized.h do the rest.
//
// A weight is  scale * group scale * (code - kZero) + minimum.  A GGUF block is a few halves and
// a few 32-bit words. `codes` runs once, at load, on those words. `scales` runs in the kernel, on
// the halves and on the kScaleWords words that start at word kScalesAt.
#pragma once

#include "matrix/layout.h"

namespace STRETTO_NS {

struct FormatDefaults {
  static constexpr int kZero = 0, kScaleWords = 0, kScalesAt = 0;
  static constexpr bool kHasMinimum = false;
  static constexpr bool kHalvesFirst = true;
};

// 32 weights under one scale, and one minimum if there are two halves.
template <int kCodeBits, int kHalfCount>
struct SmallBlocks : FormatDefaults {
  static constexpr int kColumns = 32, kGroups = 1, kBits = kCodeBits, kHalves = kHalfCount;
  static constexpr bool kHasMinimum = kHalves == 2;

  struct Scales {
    Floats scale, minimum;
  };
  static Scales scales(PanelHalves halves, PanelWords) {
    return {halves[0], kHasMinimum ? halves[1] : Floats{}};
  }
};

struct Q8_0 : SmallBlocks<8, 1> {
  static constexpr int kZero = kByteBias;

  static Words codes(PanelWords words, int, int step) {
    return words[step] ^ (0x01010101u * kByteBias);
  }
};

struct Q4_0 : SmallBlocks<4, 1> {
  static constexpr int kZero = 8;

  static Words codes(PanelWords words, int, int step) {
    return words.bits<4>(step % 4, step / 4 * 4);
  }
};

struct Q5_1 : SmallBlocks<5, 2> {
  // Word 0 has column c's fifth bit at bit c. The product spreads four bits over four bytes.
  static Words codes(PanelWords words, int, int step) {
    const Words fifth = (words[0] >> 4 * step & 15) * 0x00204081 & 0x01010101;
    return words.bits<4>(1 + step % 4, step / 4 * 4) | fifth << 4;
  }
};

struct Q5_0 : SmallBlocks<5, 1> {
  static constexpr int kZero = 16;
  static constexpr auto codes = Q5_1::codes;
};

// 256 weights in 8 groups, each with a 6-bit scale and a 6-bit minimum.
template <int kCodeBits>
struct SuperBlocksWithMinima : FormatDefaults {
  static constexpr int kColumns = 256, kGroups = 8, kBits = kCodeBits, kHalves = 2, kScaleWords = 3;
  static constexpr bool kHasMinimum = true;

  struct Scales {
    Floats scale, minimum;
    Ints groups[kGroups];
    Words minima[kGroups / 2];  // two 16-bit values a lane, to be multiplied by `minimum`
  };
  static Scales scales(PanelHalves halves, PanelWords words) {
    const auto six_bits = [&](int kind, int half) {
      if (half == 0) return words.bits<6>(kind, 0);
      return words.bits<4>(2, 4 * kind) | (words[kind] >> 2 & 0x30303030);
    };
    Scales out;
    out.scale = halves[0];
    out.minimum = -halves[1];
    unroll<kGroups>([&](auto group) {
      out.groups[group] = as_multiplier((Ints)(six_bits(0, group / 4) >> group % 4 * 8 & 0xff));
    });
    unroll<kGroups / 2>(
        [&](auto pair) { out.minima[pair] = six_bits(1, pair / 2) >> pair % 2 * 8 & 0x00ff00ff; });
    return out;
  }
  // Where a group's minimum lies among the 16-bit values: pairs are groups 0 and 2, 1 and 3, ...
  static constexpr int minimum_slot(int group) {
    return group / 4 * 4 + group % 2 * 2 + group % 4 / 2;
  }
};

struct Q4_K : SuperBlocksWithMinima<4> {
  static Words codes(PanelWords words, int group, int step) {
    return words.bits<4>(3 + group / 2 * 8 + step, group % 2 * 4);
  }
};

struct Q5_K : SuperBlocksWithMinima<5> {
  static Words codes(PanelWords words, int group, int step) {
    return words.bits<4>(11 + group / 2 * 8 + step, group % 2 * 4) | words.bits<1>(3 + step, group)
                                                                         << 4;
  }
};

// 256 weights in 16 groups, each with a signed 8-bit scale.
struct Q6_K : FormatDefaults {
  static constexpr int kColumns = 256, kGroups = 16, kBits = 6, kZero = 32;
  static constexpr int kHalves = 1, kScaleWords = 4, kScalesAt = 48;
  static constexpr bool kHalvesFirst = false;

  struct Scales {
    Floats scale;
    Ints groups[kGroups];
  };
  static Scales scales(PanelHalves halves, PanelWords words) {
    Scales out;
    out.scale = halves[0];
    unroll<kGroups>([&](auto group) {
      out.groups[group] = as_multiplier((Ints)(words[group / 4] << (24 - group % 4 * 8)) >> 24);
    });
    return out;
  }
  static Words codes(PanelWords words, int group, int step) {
    const int half = group / 8;
    return words.bits<4>(half * 16 + group % 4 * 4 + step, group % 8 / 4 * 4) |
           words.bits<2>(32 + half * 8 + group % 2 * 4 + step, group % 8 / 2 * 2) << 4;
  }
};

}  // namespace STRETTO_NS
