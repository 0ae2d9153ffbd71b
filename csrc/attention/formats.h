// How one head's keys, or its values, lie in a page.
//
// Keys are transposed, so that a lane is a position and scores need no horizontal sum. Values
// keep a lane per dimension. `size` is the head size.
//
// A block is kElements elements. If that is 16, element i holds dimensions i and 16 + i, and
// `widen` takes the one that `part` names. A 5-bit format follows them with a bit for each
// dimension, which adds 16 to its code.
#pragma once

#include "matrix/formats.h"
#include "runtime/common.h"
#include "simd/math.h"

namespace STRETTO_NS {

inline constexpr int kPageTokens = 32;
inline constexpr int kCacheBlock = 32;  // dimensions that are converted together

// Stale and masked entries are multiplied by zero, so a stored value must never be infinite.
inline Floats within(float limit, Floats x) {
  return smaller(splat(limit), larger(splat(-limit), x));
}
inline Floats within_half_range(Floats x) { return within(65504.f, x); }

inline Half stored_scale(Floats scale) {
  Half halves[kLanes];
  store_halves(halves, within_half_range(scale));
  return halves[0];
}

// The value of the largest magnitude, in every lane.
inline Floats extreme(const float* block) {
  const Floats magnitude = largest_magnitude<kCacheBlock>(block);
  Floats most = load<Floats>(block);
  for (int i = kLanes; i < kCacheBlock; i += kLanes) most = larger(most, load<Floats>(block + i));
  return largest_lane(most) == magnitude ? magnitude : -magnitude;
}

inline Floats inverse(Floats scale) {
  return larger(scale, -scale) > 1e-31f ? 1.f / scale : Floats{};
}

// A value is its code times the scale, plus the offset.
struct BlockScales {
  Half scale = 0, offset = 0;
};

template <class Stored, int kScaleCount = 0>
struct WholeElements {
  using Element = Stored;
  static constexpr int kElements = kCacheBlock, kFifthBitBytes = 0, kScales = kScaleCount;
};

template <int kBits, int kScaleCount>
struct Nibbles {
  using Element = int8_t;
  static constexpr int kElements = kCacheBlock / 2, kScales = kScaleCount;
  static constexpr int kFifthBitBytes = kBits == 5 ? kCacheBlock / 8 : 0;

  static Ints nibbles(const int8_t* from, int part) { return load_bytes(from) >> 4 * part & 15; }

  // codes(first dimension) gives a vector of them.
  template <class Codes>
  static void pack(int8_t* to, Codes codes) {
    Words fifth_bits{};
    for (int i = 0; i < kElements; i += kLanes) {
      const Words low = (Words)codes(i), high = (Words)codes(kElements + i);
      store_bytes(to + i, (Ints)(low << 28 >> 4 | high << 28) >> 24);
      fifth_bits |= ((low >> 4 & 1) | (high >> 4 & 1) << kElements) << (Words)(lane_numbers() + i);
    }
    if constexpr (kFifthBitBytes) store(to + kElements, sum_lanes(fifth_bits)[0]);
  }
};

struct F32Cache : WholeElements<float> {
  static Floats widen(const float* from, int) { return load<Floats>(from); }
  static BlockScales encode(const float* block, float* to) {
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      store(to + i, within(std::numeric_limits<float>::max(), load<Floats>(block + i)));
    }
    return {};
  }
};

struct F16Cache : WholeElements<Half> {
  static Floats widen(const Half* from, int) { return load_halves(from); }
  static BlockScales encode(const float* block, Half* to) {
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      store_halves(to + i, within_half_range(load<Floats>(block + i)));
    }
    return {};
  }
};

struct BF16Cache : WholeElements<uint16_t> {
  static Floats widen(const uint16_t* from, int) { return (Floats)(load_shorts(from) << 16); }
  static BlockScales encode(const float* block, uint16_t* to) {
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      const Floats x = within(0x1.fep127f, load<Floats>(block + i));
      const Words bits = (Words)x, nearest_even = bits + 0x7fff + (bits >> 16 & 1);
      store_shorts(to + i, (x == x ? nearest_even : bits | 0x00400000) >> 16);
    }
    return {};
  }
};

struct Q8Cache : WholeElements<int8_t, 1> {
  static Floats widen(const int8_t* from, int) { return to_floats(load_bytes(from)); }
  static BlockScales encode(const float* block, int8_t* to) {
    const Floats magnitude = largest_magnitude<kCacheBlock>(block);
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      store_bytes(to + i, round_to_ints(load<Floats>(block + i) * byte_factor(magnitude)));
    }
    return {stored_scale(magnitude / 127.f)};
  }
};

// Q4_0 and Q5_0. Codes are signed, and the scale's sign gives the longer side to the largest value.
template <int kBits>
struct CentredCache : Nibbles<kBits, 1> {
  static constexpr int kHalfRange = 1 << (kBits - 1);

  static Floats widen(const int8_t* from, int part) {
    if constexpr (kBits == 5) return to_floats(CentredCache::nibbles(from, part) - kHalfRange);
    return to_floats((Ints)((Words)load_bytes(from) << (28 - 4 * part)) >> 28);
  }
  static BlockScales encode(const float* block, int8_t* to) {
    const Floats scale = extreme(block) / float(-kHalfRange), factor = inverse(scale);
    CentredCache::pack(to, [&](int first) {
      const Ints codes = round_to_ints(load<Floats>(block + first) * factor);
      return smaller(codes, splat(kHalfRange - 1)) ^ 16;  // a fifth bit adds 16
    });
    return {stored_scale(scale)};
  }
};

// Q4_1 and Q5_1. Codes count up from the least value.
template <int kBits>
struct OffsetCache : Nibbles<kBits, 2> {
  static Floats widen(const int8_t* from, int part) {
    return to_floats(OffsetCache::nibbles(from, part));
  }
  static BlockScales encode(const float* block, int8_t* to) {
    const auto at = [&](int first) { return within_half_range(load<Floats>(block + first)); };
    Floats least = at(0), most = least;
    for (int i = kLanes; i < kCacheBlock; i += kLanes) {
      least = smaller(least, at(i));
      most = larger(most, at(i));
    }
    least = -largest_lane(-least);
    const Floats scale = (largest_lane(most) - least) / float((1 << kBits) - 1);
    OffsetCache::pack(to, [&](int i) { return round_to_ints((at(i) - least) * inverse(scale)); });
    const Floats magnitude = largest_magnitude<kCacheBlock>(block);  // this one keeps NaN
    return {stored_scale(magnitude == magnitude ? scale : magnitude), stored_scale(least)};
  }
};

// IQ4_NL. A code names one of 16 uneven steps, and the scale is then fitted to the chosen steps.
struct UnevenCache : Nibbles<4, 1> {
  static constexpr const ByteTable& kSteps = IQ4_NL::kValues;

  static Floats steps_of(Ints codes) {
    return to_floats((Ints)(look_up(kSteps, (Words)codes) << 24) >> 24);
  }
  static Floats widen(const int8_t* from, int part) { return steps_of(nibbles(from, part)); }
  static BlockScales encode(const float* block, int8_t* to) {
    const Floats scale = within_half_range(extreme(block) / float(kSteps[0]));
    Floats agreement{}, energy{};
    pack(to, [&](int first) {
      const Floats x = within(128.f, load<Floats>(block + first) * inverse(scale));
      Ints codes{};
      for (int i = 1; i < 16; i++) codes -= x >= (kSteps[i - 1] + kSteps[i]) / 2.f;
      const Floats steps = steps_of(codes), weighted = x * x * steps;
      agreement = fma(weighted, x, agreement);
      energy = fma(weighted, steps, energy);
      return codes;
    });
    return {stored_scale(scale * sum_lanes(agreement) * inverse(sum_lanes(energy)))};
  }
};

// A sheet is the keys, or the values, of one head in one page: scales as
// [block][scale, offset][position], as far as the format has them, and then the elements.
template <class Format>
struct Sheet {
  using Element = typename Format::Element;
  static constexpr int kBlockElements = Format::kElements + Format::kFifthBitBytes;

  Half* scales;
  Element* elements;

  static size_t scale_bytes(int size) {
    return Format::kScales * divide_up(size, kCacheBlock) * kPageTokens * sizeof(Half);
  }
  static size_t bytes(int size) {
    return scale_bytes(size) +
           divide_up(size, kCacheBlock) * kBlockElements * kPageTokens * sizeof(Element);
  }

  Sheet(std::byte* data, int size)
      : scales(reinterpret_cast<Half*>(data)),
        elements(reinterpret_cast<Element*>(data + scale_bytes(size))) {}

  Half* scales_of(size_t dim) const {
    return scales + dim / kCacheBlock * Format::kScales * kPageTokens;
  }
  Half* offsets_of(size_t dim) const { return scales_of(dim) + kPageTokens; }

  // Encodes one position. place(first dimension, elements) puts each block where it belongs.
  template <class Place>
  void encode(const float* from, int count, int slot, Place place) const {
    for (int first = 0; first < count; first += kCacheBlock) {
      const int length = std::min(kCacheBlock, count - first);
      float padded[kCacheBlock];
      const float* block = from + first;
      if (length < kCacheBlock) {
        std::fill(std::copy_n(block, length, padded), std::end(padded), 0.f);
        block = padded;
      }
      Element encoded[kBlockElements];
      const auto [scale, offset] = Format::encode(block, encoded);
      if (Format::kScales > 0) scales_of(first)[slot] = scale;
      if (Format::kScales > 1) offsets_of(first)[slot] = offset;
      place(first, encoded);
    }
  }
};

}  // namespace STRETTO_NS
