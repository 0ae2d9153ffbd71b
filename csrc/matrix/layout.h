// How quantized weights lie in a strip. A lane is a matrix row, and each 32-bit word holds bits of
// four neighbouring columns, one in each byte. A block takes exactly as many bytes as in the file.
//
// Everything lies in the order in which the kernel reads it. Memory is a tenth slower otherwise.
#pragma once

#include "matrix/kernels.h"

namespace STRETTO_NS {

// One block of each row of a strip: its factors, words of group scales, then the codes of each run.
template <class Factor, int kFactors, int kWordCount>
struct StripBlock {
  static constexpr int kWords = kWordCount;

  Factor factors[kFactors][kStripRows];
  uint32_t words[kWords][kStripRows];
};

// One panel's words, from some word of a block on.
struct PanelWords {
  const uint32_t* first;

  Words operator[](size_t index) const { return load<Words>(first + index * kStripRows); }

  // From each byte of a word, kWidth bits starting at `shift`.
  template <int kWidth>
  Words bits(size_t index, int shift) const {
    return (*this)[index] >> shift & (0x01010101u * ((1 << kWidth) - 1));
  }

  // kWidth bits, starting at bit `first` of all the words.
  template <int kWidth>
  Words field(size_t first) const {
    return (*this)[first / 32] >> int(first % 32) & ((1 << kWidth) - 1);
  }
};

struct PanelHalves {
  const Half* first;

  Floats operator[](size_t index) const { return load_halves(first + index * kStripRows); }
  Words bits(size_t index) const { return load_shorts(first + index * kStripRows); }
};

// The codes of one run, by their width. A step is four columns. `unpack` gives one step's codes,
// a byte each; `pack` gives one word, from the codes of all steps.
template <int kBits>
struct Codes;

template <>
struct Codes<8> {
  static Words pack(const Words* steps, int word) { return steps[word]; }
  static Words unpack(PanelWords words, int step) { return words[step]; }
};

template <>
struct Codes<4> {
  static Words pack(const Words* steps, int word) {
    return (steps[2 * word] & 0x0f0f0f0f) | (steps[2 * word + 1] & 0x0f0f0f0f) << 4;
  }
  static Words unpack(PanelWords words, int step) { return words.bits<4>(step / 2, step % 2 * 4); }
};

template <>
struct Codes<2> {
  static Words pack(const Words* steps, int word) {
    steps += 4 * word;
    return steps[0] | steps[1] << 2 | steps[2] << 4 | steps[3] << 6;
  }
  static Words unpack(PanelWords words, int step) { return words.bits<2>(step / 4, step % 4 * 2); }
};

// Eight steps: six lie whole in a nibble each, and the last two in the bits that they leave.
template <>
struct Codes<3> {
  static Words pack(const Words* steps, int word) {
    return Codes<4>::pack(steps, word) | (Codes<4>::pack(steps, 3) << (3 - word) & 0x88888888);
  }
  static Words unpack(PanelWords words, int step) {
    if (step < 6) return words.bits<3>(step / 2, step % 2 * 4);
    const Words last =
        (words[0] >> 3 & 0x11111111) | (words[1] >> 2 & 0x22222222) | (words[2] >> 1 & 0x44444444);
    return last >> step % 2 * 4 & 0x07070707;
  }
};

// Eight steps: a word with their fifth bits, then four words of nibbles.
template <>
struct Codes<5> {
  static Words pack(const Words* steps, int word) {
    if (word > 0) return Codes<4>::pack(steps, word - 1);
    Words fifths{};
    for (int step = 0; step < 8; step++) fifths |= (steps[step] >> 4 & 0x01010101) << step;
    return fifths;
  }
  static Words unpack(PanelWords words, int step) {
    const Words fifth = step < 4 ? words[0] << (4 - step) : words[0] >> (step - 4);
    return words.bits<4>(1 + step / 2, step % 2 * 4) | (fifth & 0x10101010);
  }
};

// Four steps: three lie whole in a word each, and the last in the bits that they leave.
template <>
struct Codes<6> {
  static Words pack(const Words* steps, int word) {
    return steps[word] | (steps[3] >> 2 * word & 0x03030303) << 6;
  }
  static Words unpack(PanelWords words, int step) {
    if (step < 3) return words.bits<6>(step, 0);
    return words.bits<2>(0, 6) | (words[1] >> 4 & 0x0c0c0c0c) | (words[2] >> 2 & 0x30303030);
  }
};

}  // namespace STRETTO_NS
