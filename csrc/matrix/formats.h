// Quantized formats. A format picks a shape, and only says where a GGUF block keeps its codes and
// its scales; layout.h and quantized.h do the rest.
//
// A GGUF block is a few factors, which are mostly halves, and a few 32-bit words. `codes` runs
// once, at load, on those words. `scales` runs in the kernel, on the factors and on the kScaleWords
// words that start at word kScalesAt. If there are kValues, a code is an index into them.
#pragma once

#include "matrix/shapes.h"

namespace STRETTO_NS {

template <int kCodeBits, int kFactorCount = 1, int kScaleWordCount = 0>
struct Storage {
  using Factor = Half;
  static constexpr int kBits = kCodeBits, kFactors = kFactorCount;
  static constexpr int kScaleWords = kScaleWordCount, kScalesAt = 0;
  static constexpr bool kFactorsFirst = true;
};

struct Q8_0 : SmallBlocks<128>, Storage<8> {
  static Words codes(PanelWords words, int, int step) {
    return words[step] ^ (0x01010101u * kByteBias);
  }
};

struct Q4_0 : SmallBlocks<8>, Storage<4> {
  static Words codes(PanelWords words, int, int step) {
    return words.bits<4>(step % 4, step / 4 * 4);
  }
};

struct Q4_1 : SmallBlocks<15, true>, Storage<4, 2> {
  static constexpr auto codes = Q4_0::codes;
};

struct Q5_1 : SmallBlocks<31, true>, Storage<5, 2> {
  // Word 0 has column c's fifth bit at bit c. The product spreads four bits over four bytes.
  static Words codes(PanelWords words, int, int step) {
    const Words fifth = (words[0] >> 4 * step & 15) * 0x00204081 & 0x01010101;
    return words.bits<4>(1 + step % 4, step / 4 * 4) | fifth << 4;
  }
};

struct Q5_0 : SmallBlocks<16>, Storage<5> {
  static constexpr auto codes = Q5_1::codes;
};

struct IQ4_NL : SmallBlocks<127>, Storage<4> {
  static constexpr ByteTable kValues = {-127, -104, -83, -65, -49, -35, -22, -10,
                                        1,    13,   25,  38,  53,  69,  89,  113};
  static constexpr auto codes = Q4_0::codes;
};

// Four-bit floats, here doubled to make them whole, under a scale that is a bare exponent.
struct MXFP4 : SmallBlocks<12>, Storage<4> {
  using Factor = uint8_t;
  static constexpr ByteTable kValues = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  static constexpr auto codes = Q4_0::codes;

  static Scales scales(const uint8_t* exponents, PanelWords) {
    const Words bits = (Words)load_bytes(reinterpret_cast<const int8_t*>(exponents)) << 24 >> 1;
    // An exponent of 0 means 2^-127, which is a subnormal float.
    return {(Floats)larger((Ints)bits, splat(1 << 22)) * 0.5f, Floats{}};
  }
};

// Both Q2_K and Q3_K keep two bits of each code like this, from word `first` on.
inline Words bit_pairs(PanelWords words, int first, int run, int step) {
  return words.bits<2>(first + run / 4 * 8 + step, run % 4 * 2);
}

struct Q2_K : SuperBlocksWithMinima<16, 3>, Storage<2, 2, 4> {
  static constexpr bool kFactorsFirst = false;

  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(
        halves, [&](int i) { return words.bits<4>(i, 0); },
        [&](int i) { return words.bits<4>(i, 4); });
  }
  static Words codes(PanelWords words, int run, int step) { return bit_pairs(words, 4, run, step); }
};

struct Q3_K : SuperBlocks<16, 4, 8>, Storage<3, 1, 3> {
  static constexpr int kScalesAt = 24;
  static constexpr bool kFactorsFirst = false;

  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0], [&](int group) {
      const int i = group / 4;
      const Words four = words.bits<4>(i % 2, i / 2 * 4) | words.bits<2>(2, 2 * i) << 4;
      return (four >> group % 4 * 8 & 0xff) - 32;
    });
  }
  static Words codes(PanelWords words, int run, int step) {
    return bit_pairs(words, 8, run, step) | words.bits<1>(step, run) << 2;
  }
};

// Q4_K and Q5_K have six bits for each scale and each minimum.
template <int kBits>
struct SixBitScales : SuperBlocksWithMinima<8, (1 << kBits) - 1>, Storage<kBits, 2, 3> {
  static auto scales(PanelHalves halves, PanelWords words) {
    const auto six_bits = [&](int kind, int half) {
      if (half == 0) return words.bits<6>(kind, 0);
      return words.bits<4>(2, 4 * kind) | (words[kind] >> 2 & 0x30303030);
    };
    return SixBitScales::scaled(
        halves, [&](int i) { return six_bits(0, i); }, [&](int i) { return six_bits(1, i); });
  }
};

struct Q4_K : SixBitScales<4> {
  static Words codes(PanelWords words, int run, int step) {
    return words.bits<4>(3 + run / 2 * 8 + step, run % 2 * 4);
  }
};

struct Q5_K : SixBitScales<5> {
  static Words codes(PanelWords words, int run, int step) {
    return words.bits<4>(11 + run / 2 * 8 + step, run % 2 * 4) | words.bits<1>(3 + step, run) << 4;
  }
};

struct Q6_K : SuperBlocks<16, 32>, Storage<6, 1, 4> {
  static constexpr int kScalesAt = 48;
  static constexpr bool kFactorsFirst = false;

  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0], [&](int group) {
      return (Ints)(words[group / 4] << (24 - group % 4 * 8)) >> 24;
    });
  }
  static Words codes(PanelWords words, int run, int step) {
    const int half = run / 8;
    return words.bits<4>(half * 16 + run % 4 * 4 + step, run % 8 / 4 * 4) |
           words.bits<2>(32 + half * 8 + run % 2 * 4 + step, run % 8 / 2 * 2) << 4;
  }
};

// The second half is no number: it has the upper two bits of each group's scale.
struct IQ4_XS : SuperBlocks<8, 127>, Storage<4, 2, 1> {
  static constexpr ByteTable kValues = IQ4_NL::kValues;

  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0], [&](int group) {
      return (words.field<4>(4 * group) | (halves.bits(1) << 4 >> 2 * group & 0x30)) - 32;
    });
  }
  static Words codes(PanelWords words, int run, int step) {
    return words.bits<4>(1 + 4 * run + step % 4, step / 4 * 4);
  }
};

}  // namespace STRETTO_NS
