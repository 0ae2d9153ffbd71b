// The formats whose weights are points of a grid: IQ1, IQ2 and IQ3.
//
// Their codes would take more room than the indices, so the file's words stay as they are and are
// decoded at each use. `octet` gives eight of a run's 32 columns as a word of Codes<4>: in each
// nibble, three bits pick a level of the grid and the fourth is a sign. A shape's largest code is
// rounded up to 15 or 62, so that formats share their kernels.
#pragma once

#include "grids.h"  // written by cmake/write_grids.py
#include "matrix/shapes.h"

namespace STRETTO_NS {

inline constexpr uint32_t kSignBits = 0x88888888;

// Moves each of seven signs to its nibble. The product's four copies of them do not overlap.
inline Words seven_signs(Words signs) { return (signs & 0x7f) * (0x00204081 << 3) & kSignBits; }

inline Words eight_signs(Words signs) { return seven_signs(signs) | signs >> 7 << 31; }

// The eighth sign makes the number of negative ones even. The product counts the others.
inline Words even_signs(Words signs) {
  const Words seven = seven_signs(signs);
  return seven | (seven * 0x11111111 & 0x80000000);
}

inline Words byte_of(Words word, int index) { return word >> 8 * index & 0xff; }

template <class Grid, int kWordCount>
struct GridStorage {
  using Factor = Half;
  static constexpr int kFactors = 1, kWords = kWordCount;
  static constexpr bool kFactorsFirst = true;

  static constexpr ByteTable values(auto of_level_and_sign) {
    ByteTable table;
    for (int i = 0; i < 16; i++) table[i] = of_level_and_sign(Grid::kLevels[i % 8], i < 8 ? 1 : -1);
    return table;
  }
  static constexpr ByteTable kValues = values([](int level, int sign) { return level * sign; });

  static Words point(Words index) { return gather(Grid::kPoints, index); }
  // The points of IQ3 have four coordinates.
  static Words two_points(Words first, Words second) { return point(first) | point(second) << 4; }
};

// A weight of IQ1 is -1, 0 or 1, moved by an eighth in the sign's direction. These are eighths.
template <int kWords>
struct TernaryStorage : GridStorage<grids::IQ1_S, kWords> {
  static constexpr ByteTable kValues =
      TernaryStorage::values([](int level, int sign) { return 8 * level + sign; });

  // The sign of all eight columns is bit `bit` of `word`.
  static Words one_sign(Words word, int bit) {
    return (Words)((Ints)(word << (31 - bit)) >> 31) & kSignBits;
  }
};

struct IQ1_S : SuperBlocks<8, 15>, TernaryStorage<12> {
  static Words high_bits(PanelWords words, size_t run) {
    return words.field<16>(8 * 32 + 16 * run);
  }

  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0] / 8,
                  [&](int group) { return 2 * (high_bits(words, group) >> 12 & 7) + 1; });
  }
  static Words octet(PanelWords words, size_t run, int i) {
    const Words high = high_bits(words, run);
    return point(byte_of(words[run], i) | (high >> 3 * i & 7) << 8) | one_sign(high, 15);
  }
};

// Each of its four halves has four group scales, and above them a quarter of the block's scale.
struct IQ1_M : SuperBlocks<16, 15, 8>, TernaryStorage<12> {
  static constexpr int kFactors = 4;
  static constexpr bool kFactorsFirst = false;

  static Scales scales(PanelHalves halves, PanelWords) {
    Words bits{};
    unroll<4>([&](int i) { bits |= halves.bits(i) >> 12 << 4 * i; });
    Half scale[kLanes];
    store_shorts(scale, bits);
    return scaled(load_halves(scale) / 8,
                  [&](int group) { return 2 * (halves.bits(group / 4) >> group % 4 * 3 & 7) + 1; });
  }
  static Words octet(PanelWords words, size_t run, int i) {
    const Words high = words.field<16>(8 * 32 + 16 * run) >> 4 * i;
    return point(byte_of(words[run], i) | (high & 7) << 8) | one_sign(high, 3);
  }
};

struct IQ2_XXS : SuperBlocks<8, 62>, GridStorage<grids::IQ2_XXS, 16> {
  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0] / 8, [&](int group) { return 2 * (words[2 * group + 1] >> 28) + 1; });
  }
  static Words octet(PanelWords words, size_t run, int i) {
    return point(byte_of(words[2 * run], i)) | even_signs(words[2 * run + 1] >> 7 * i);
  }
};

struct IQ2_XS : SuperBlocks<16, 62, 8>, GridStorage<grids::IQ2_XS, 18> {
  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0] / 8,
                  [&](int group) { return 2 * words.field<4>(16 * 32 + 4 * group) + 1; });
  }
  static Words octet(PanelWords words, size_t run, int i) {
    const Words bits = words[2 * run + i / 2] >> i % 2 * 16;
    return point(bits & 511) | even_signs(bits >> 9);
  }
};

struct IQ2_S : SuperBlocks<16, 62, 8>, GridStorage<grids::IQ2_S, 20> {
  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0] / 8,
                  [&](int group) { return 2 * words.field<4>(18 * 32 + 4 * group) + 1; });
  }
  static Words octet(PanelWords words, size_t run, int i) {
    const Words high = words.field<8>(16 * 32 + 8 * run) << 8 >> 2 * i & 0x300;
    return point(byte_of(words[run], i) | high) | eight_signs(words[8 + run] >> 8 * i);
  }
};

struct IQ3_XXS : SuperBlocks<8, 62>, GridStorage<grids::IQ3_XXS, 24> {
  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0] / 4, [&](int group) { return 2 * (words[16 + group] >> 28) + 1; });
  }
  static Words octet(PanelWords words, size_t run, int i) {
    const auto index = [&](int step) { return byte_of(words[2 * run + step / 4], step % 4); };
    return two_points(index(2 * i), index(2 * i + 1)) | even_signs(words[16 + run] >> 7 * i);
  }
};

struct IQ3_S : SuperBlocks<8, 15>, GridStorage<grids::IQ3_S, 27> {
  static Scales scales(PanelHalves halves, PanelWords words) {
    return scaled(halves[0],
                  [&](int group) { return 2 * words.field<4>(26 * 32 + 4 * group) + 1; });
  }
  static Words octet(PanelWords words, size_t run, int i) {
    const Words high = words.field<8>(16 * 32 + 8 * run);
    const auto index = [&](int step) {
      return byte_of(words[2 * run + step / 4], step % 4) | (high << (8 - step) & 0x100);
    };
    return two_points(index(2 * i), index(2 * i + 1)) | eight_signs(words[18 + run] >> 8 * i);
  }
};

}  // namespace STRETTO_NS
