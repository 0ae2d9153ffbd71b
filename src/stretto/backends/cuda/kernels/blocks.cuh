// The blocks of GGUF's formats, read one weight at a time.
#pragma once

#include "common.cuh"

struct Block {
  const u8* bytes;
  const i8* grid;  // of an IQ1, IQ2 or IQ3 format: the coordinates of its points

  int operator[](int index) const { return bytes[index]; }
  u32 two(int index) const { return bytes[index] | bytes[index + 1] << 8; }
  u32 four(int index) const { return two(index) | two(index + 2) << 16; }
  float half(int index) const { return to_float(two(index)); }

  // Number `i` of fields that are dealt out to `run` bytes, lowest bits first, and then to the next
  int dealt(int start, int bits, int run, int i) const {
    const int per_byte = 8 / bits, byte = bytes[start + i / (run * per_byte) * run + i % run];
    return byte >> i / run % per_byte * bits & ((1 << bits) - 1);
  }
  int in_order(int start, int bits, int i) const { return dealt(start, bits, 1, i); }
};

template <int kWeights, int kSize>
struct Shape {
  static constexpr int kColumns = kWeights, kBytes = kSize;
};

struct F32 : Shape<1, 4> {
  static float at(Block b, int) { return __uint_as_float(b.four(0)); }
};
struct F16 : Shape<1, 2> {
  static float at(Block b, int) { return b.half(0); }
};
struct BF16 : Shape<1, 2> {
  static float at(Block b, int) { return __uint_as_float(b.two(0) << 16); }
};

// The formats that matrix.cuh repacks. Each gives a weight's code, and 16 bits of `scales` for a
// unit of 32 weights. If it has `kHasShared`, 32 more bits are shared by all units of a block.

// What turns codes into weights, for each half of a unit
struct Affine {
  Pair factors[2], offset;
};

template <int kCodeBits, int kZeroCode>
struct Coded {
  static constexpr int kBits = kCodeBits, kZero = kZeroCode;
  static constexpr bool kHasShared = false, kHasTable = false;

  static u16 scales(Block b, int) { return b.two(0); }
  static Affine affine(u16 scales, u32) { return {{twice(scales), twice(scales)}, 0}; }
};

// A code picks one of 16 signed bytes, which `kLow` and `kHigh` hold.
template <u64 kLowValues, u64 kHighValues>
struct Tabled : Coded<4, 128> {
  static constexpr bool kHasTable = true;
  static constexpr u64 kLow = kLowValues ^ 0x8080808080808080;
  static constexpr u64 kHigh = kHighValues ^ 0x8080808080808080;
};
// -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
using NonLinear = Tabled<0xf6eaddcfbfad9881, 0x7159453526190d01>;

struct Q4_0 : Shape<32, 18>, Coded<4, 8> {
  static int code(Block b, int i) { return b.dealt(2, 4, 16, i); }
};
struct Q5_0 : Shape<32, 22>, Coded<5, 16> {
  static int code(Block b, int i) { return b.dealt(6, 4, 16, i) | b.in_order(2, 1, i) << 4; }
};
struct Q8_0 : Shape<32, 34>, Coded<8, 128> {
  static int code(Block b, int i) { return b[2 + i] ^ 128; }
};
struct IQ4_NL : Shape<32, 18>, NonLinear {
  static int code(Block b, int i) { return b.dealt(2, 4, 16, i); }
};

struct IQ4_XS : Shape<256, 136>, NonLinear {
  static int code(Block b, int i) { return b.dealt(8, 4, 16, i); }
  static u16 scales(Block b, int unit) {
    return to_half(b.half(0) * ((b.in_order(4, 4, unit) | b.in_order(2, 2, unit) << 4) - 32));
  }
};

// 0, 1, 2, 3, 4, 6, 8, 12 and their negatives
struct MXFP4 : Shape<32, 17>, Tabled<0x0c08060403020100, 0xf4f8fafcfdfeff00> {
  static int code(Block b, int i) { return b.dealt(1, 4, 16, i); }
  static u16 scales(Block b, int) { return to_half(ldexpf(1, b[0] - 128)); }
};

template <int kBits>
struct WithMinima : Coded<kBits, 0> {
  static constexpr bool kHasShared = true;

  static u32 shared(Block b) { return b.four(0); }
  static u16 scales(Block b, int unit) {
    const auto six_bits = [&](int which) {
      if (unit < 4) return b[4 + 4 * which + unit] & 63;
      return (b[8 + unit] >> 4 * which & 15) | b[4 * which + unit] >> 6 << 4;
    };
    return six_bits(0) | six_bits(1) << 8;
  }
  static Affine affine(u16 scales, u32 shared) {
    const Pair both = multiply_add(pair_of_codes(spread(scales), 0), shared, 0);
    return {{twice(both), twice(both)}, twice(both >> 16 ^ 0x8000)};
  }
};

struct Q4_K : Shape<256, 144>, WithMinima<4> {
  static int code(Block b, int i) { return b.dealt(16, 4, 32, i); }
};
struct Q5_K : Shape<256, 176>, WithMinima<5> {
  static int code(Block b, int i) { return b.dealt(48, 4, 32, i) | b.dealt(16, 1, 32, i) << 4; }
};

struct Q6_K : Shape<256, 210>, Coded<6, 32> {
  static constexpr bool kHasShared = true;

  static int code(Block b, int i) { return b.dealt(0, 4, 64, i) | b.dealt(128, 2, 32, i) << 4; }
  static u32 shared(Block b) { return twice(b.two(208)); }
  static u16 scales(Block b, int unit) { return b.two(192 + 2 * unit) ^ 0x8080; }
  static Affine affine(u16 scales, u32 shared) {
    const Pair both = multiply_add(pair_of_codes(spread(scales), 128), shared, 0);
    return {{twice(both), twice(both >> 16)}, 0};
  }
};

// The other formats stay as the file has them.

struct Q4_1 : Shape<32, 20> {
  static float at(Block b, int i) { return b.half(0) * b.dealt(4, 4, 16, i) + b.half(2); }
};

struct Q5_1 : Shape<32, 24> {
  static float at(Block b, int i) {
    return b.half(0) * (b.dealt(8, 4, 16, i) | b.in_order(4, 1, i) << 4) + b.half(2);
  }
};

struct Q2_K : Shape<256, 84> {
  static float at(Block b, int i) {
    return b.half(80) * (b[i / 16] & 15) * b.dealt(16, 2, 32, i) - b.half(82) * (b[i / 16] >> 4);
  }
};

struct Q3_K : Shape<256, 110> {
  static float at(Block b, int i) {
    const int scale = b.dealt(96, 4, 8, i / 16) | b.dealt(104, 2, 4, i / 16) << 4;
    return b.half(108) * (scale - 32) * ((b.dealt(32, 2, 32, i) | b.dealt(0, 1, 32, i) << 2) - 4);
  }
};

inline int sign_of(int bit) { return 1 - 2 * (bit & 1); }

// Of seven signs for each eight weights. The eighth makes the number of negative ones even.
inline int even_sign(u32 signs, int i) {
  return sign_of(i % 8 < 7 ? signs >> i % 8 : __popc(signs & 127));
}

struct IQ1_S : Shape<256, 50> {
  static float at(Block b, int i) {
    const int high = b.two(34 + i / 32 * 2), point = b[2 + i / 8] | (high >> i / 8 % 4 * 3 & 7)
                                                                        << 8;
    const float level = b.grid[8 * point + i % 8] + sign_of(high >> 15) / 8.f;
    return b.half(0) * (2 * (high >> 12 & 7) + 1) * level;
  }
};

struct IQ1_M : Shape<256, 56> {
  static float at(Block b, int i) {
    Half factor = 0;
    for (int part = 0; part < 4; part++) factor |= b[49 + 2 * part] >> 4 << 4 * part;
    const int high = b.in_order(32, 4, i / 8), point = b[i / 8] | (high & 7) << 8;
    const int scale = b.two(48 + i / 64 * 2) >> i / 16 % 4 * 3 & 7;
    const float level = b.grid[8 * point + i % 8] + sign_of(high >> 3) / 8.f;
    return to_float(factor) * (2 * scale + 1) * level;
  }
};

struct IQ2_XXS : Shape<256, 66> {
  static float at(Block b, int i) {
    const u32 word = b.four(6 + i / 32 * 8);
    const int level = b.grid[8 * b[2 + i / 32 * 8 + i / 8 % 4] + i % 8];
    return b.half(0) / 8 * (2 * (word >> 28) + 1) * level * even_sign(word >> i / 8 % 4 * 7, i);
  }
};

struct IQ2_XS : Shape<256, 74> {
  static float at(Block b, int i) {
    const int word = b.two(2 + i / 8 * 2), level = b.grid[8 * (word & 511) + i % 8];
    return b.half(0) / 8 * (2 * b.in_order(66, 4, i / 16) + 1) * level * even_sign(word >> 9, i);
  }
};

struct IQ2_S : Shape<256, 82> {
  static float at(Block b, int i) {
    const int point = b[2 + i / 8] | b.in_order(66, 2, i / 8) << 8;
    const int level = b.grid[8 * point + i % 8] * sign_of(b.in_order(34, 1, i));
    return b.half(0) / 8 * (2 * b.in_order(74, 4, i / 16) + 1) * level;
  }
};

struct IQ3_XXS : Shape<256, 98> {
  static float at(Block b, int i) {
    const u32 word = b.four(66 + i / 32 * 4);
    const int level = b.grid[4 * b[2 + i / 4] + i % 4];
    return b.half(0) / 4 * (2 * (word >> 28) + 1) * level * even_sign(word >> i / 8 % 4 * 7, i);
  }
};

struct IQ3_S : Shape<256, 110> {
  static float at(Block b, int i) {
    const int point = b[2 + i / 4] | b.in_order(66, 1, i / 4) << 8;
    const int level = b.grid[4 * point + i % 4] * sign_of(b.in_order(74, 1, i));
    return b.half(0) * (2 * b.in_order(106, 4, i / 32) + 1) * level;
  }
};
