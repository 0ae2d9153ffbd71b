// Quantized formats. A format only says where its codes and scales are; quantized.h has the kernel.
//
// A weight is  scale * group scale * (code - kZero) + minimum.  A GGUF block is a few halves and
// a few 32-bit words, and each word holds codes of four neighbouring columns. Packing transposes
// kLanes such blocks, so that a lane is a matrix row, and adds no byte.
#pragma once

#include "simd/vector.h"

namespace STRETTO_NS {

template <int kHalfCount, int kWordCount>
struct PackedBlock {
  static constexpr int kHalves = kHalfCount, kWords = kWordCount;

  uint32_t words[kWords][kLanes];
  Half halves[kHalves][kLanes];

  Words word(unsigned index) const { return load<Words>(words[index]); }
  Floats half(unsigned index) const { return load_halves(halves[index]); }

  // From each byte of a word, kWidth bits starting at `shift`.
  template <int kWidth>
  Words bits(unsigned index, unsigned shift) const {
    return word(index) >> shift & (0x01010101u * ((1 << kWidth) - 1));
  }
};

struct FormatDefaults {
  static constexpr int kZero = 0;
  static constexpr bool kHasMinimum = false;
  static constexpr bool kHalvesFirst = true;  // in the GGUF block
  static constexpr int kUnrolledGroups = 1;   // after this many, the shifts in codes() repeat

  static uint32_t repack_word(int /*index*/, uint32_t word) { return word; }
};

// 32 weights under one scale.
template <int kHalves, int kWords>
struct SmallBlocks : FormatDefaults {
  using Block = PackedBlock<kHalves, kWords>;
  static constexpr int kColumns = 32, kGroups = 1;
  static constexpr bool kHasMinimum = kHalves == 2;

  struct Scales {
    Floats scale, minimum;
  };
  static Scales scales(const Block& block) {
    return {block.half(0), kHasMinimum ? block.half(kHalves - 1) : Floats{}};
  }
};

struct Q8_0 : SmallBlocks<1, 8> {
  static constexpr int kBits = 8, kZero = kByteBias;

  static uint32_t repack_word(int, uint32_t word) { return word ^ (0x01010101u * kByteBias); }
  static Words codes(const Block& block, unsigned, unsigned step) { return block.word(step); }
};

struct Q4_0 : SmallBlocks<1, 4> {
  static constexpr int kBits = 4, kZero = 8;

  static Words codes(const Block& block, unsigned, unsigned step) {
    return block.bits<4>(step % 4, step / 4 * 4);
  }
};

template <int kHalves>
struct FiveBitBlocks : SmallBlocks<kHalves, 5> {
  static constexpr int kBits = 5;

  // Word 0 has column c's fifth bit at bit c. Move it into the byte that has the other four.
  static uint32_t repack_word(int index, uint32_t word) {
    if (index != 0) return word;
    uint32_t moved = 0;
    for (int step = 0; step < 8; step++) {
      moved |= ((word >> 4 * step & 15) * 0x00204081u & 0x01010101u) << step;
    }
    return moved;
  }
  static Words codes(const PackedBlock<kHalves, 5>& block, unsigned, unsigned step) {
    const Words fifth = step < 4 ? block.word(0) << (4 - step) : block.word(0) >> (step - 4);
    return block.template bits<4>(1 + step % 4, step / 4 * 4) | (fifth & 0x10101010);
  }
};

struct Q5_0 : FiveBitBlocks<1> {
  static constexpr int kZero = 16;
};

struct Q5_1 : FiveBitBlocks<2> {};

// 256 weights in 8 groups, each with a 6-bit scale and a 6-bit minimum in words 0 to 2.
template <int kWords>
struct SuperBlocksWithMinima : FormatDefaults {
  using Block = PackedBlock<2, kWords>;
  static constexpr int kColumns = 256, kGroups = 8, kUnrolledGroups = 2;
  static constexpr bool kHasMinimum = true;

  struct Scales {
    Floats scale, minimum;
    Ints groups[kGroups];
    Words minima[kGroups / 2];  // two 16-bit values a lane, to be multiplied by `minimum`
  };
  static Scales scales(const Block& block) {
    const auto six_bits = [&](int kind, int half) {
      if (half == 0) return block.template bits<6>(kind, 0);
      return block.template bits<4>(2, 4 * kind) | (block.word(kind) >> 2 & 0x30303030);
    };
    Scales out;
    out.scale = block.half(0);
    out.minimum = -block.half(1);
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

struct Q4_K : SuperBlocksWithMinima<35> {
  static constexpr int kBits = 4;

  static Words codes(const Block& block, unsigned group, unsigned step) {
    return block.bits<4>(3 + group / 2 * 8 + step, group % 2 * 4);
  }
};

struct Q5_K : SuperBlocksWithMinima<43> {
  static constexpr int kBits = 5;

  static Words codes(const Block& block, unsigned group, unsigned step) {
    return block.bits<4>(11 + group / 2 * 8 + step, group % 2 * 4) | block.bits<1>(3 + step, group)
                                                                         << 4;
  }
};

// 256 weights in 16 groups, each with a signed 8-bit scale in words 48 to 51.
struct Q6_K : FormatDefaults {
  using Block = PackedBlock<1, 52>;
  static constexpr int kColumns = 256, kGroups = 16, kUnrolledGroups = 8, kBits = 6, kZero = 32;
  static constexpr bool kHalvesFirst = false;

  struct Scales {
    Floats scale;
    Ints groups[kGroups];
  };
  static Scales scales(const Block& block) {
    Scales out;
    out.scale = block.half(0);
    unroll<kGroups>([&](auto group) {
      const Words topmost = block.word(48 + group / 4) << (24 - group % 4 * 8);
      out.groups[group] = as_multiplier((Ints)topmost >> 24);
    });
    return out;
  }
  static Words codes(const Block& block, unsigned group, unsigned step) {
    const unsigned half = group / 8, shift = group % 8 / 2 * 2;
    const Words high = block.word(32 + half * 8 + group % 2 * 4 + step);
    return block.bits<4>(half * 16 + group % 4 * 4 + step, group % 8 / 4 * 4) |
           ((shift < 4 ? high << (4 - shift) : high >> (shift - 4)) & 0x30303030);
  }
};

}  // namespace STRETTO_NS
