// How one head's keys, or its values, lie in a page.
//
// Keys are transposed, so that a lane is a position and scores need no horizontal sum. Values
// keep a lane per dimension. `size` is the head size.
//
// A block is kElements elements. If that is 16, element i holds dimensions i and 16 + i, and
// `widen` takes the one that `part` names.
#pragma once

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

struct F16Cache {
  using Element = Half;
  static constexpr int kElements = kCacheBlock;
  static constexpr bool kScaled = false;

  static Floats widen(const Half* from, int) { return load_halves(from); }
  static Half encode(const float* block, Half* to) {
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      store_halves(to + i, within_half_range(load<Floats>(block + i)));
    }
    return 0;
  }
};

struct BF16Cache {
  using Element = uint16_t;
  static constexpr int kElements = kCacheBlock;
  static constexpr bool kScaled = false;

  static Floats widen(const uint16_t* from, int) { return (Floats)(load_shorts(from) << 16); }
  static Half encode(const float* block, uint16_t* to) {
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      const Floats x = within(0x1.fep127f, load<Floats>(block + i));
      const Words bits = (Words)x, nearest_even = bits + 0x7fff + (bits >> 16 & 1);
      store_shorts(to + i, (x == x ? nearest_even : bits | 0x00400000) >> 16);
    }
    return 0;
  }
};

struct Q8Cache {
  using Element = int8_t;
  static constexpr int kElements = kCacheBlock;
  static constexpr bool kScaled = true;

  static Floats widen(const int8_t* from, int) { return to_floats(load_bytes(from)); }
  static Half encode(const float* block, int8_t* to) {
    const Floats magnitude = largest_magnitude<kCacheBlock>(block);
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      store_bytes(to + i, round_to_ints(load<Floats>(block + i) * byte_factor(magnitude)));
    }
    return stored_scale(magnitude / 127.f);
  }
};

// Codes are -8..7, and the scale's sign gives the longer side to the largest value.
struct Q4Cache {
  using Element = int8_t;
  static constexpr int kElements = kCacheBlock / 2;
  static constexpr bool kScaled = true;

  static Floats widen(const int8_t* from, int part) {
    return to_floats((Ints)((Words)load_bytes(from) << (28 - 4 * part)) >> 28);
  }
  static Half encode(const float* block, int8_t* to) {
    const Floats magnitude = largest_magnitude<kCacheBlock>(block);
    Floats most = load<Floats>(block);
    for (int i = kLanes; i < kCacheBlock; i += kLanes) most = larger(most, load<Floats>(block + i));
    const Floats scale = (largest_lane(most) == magnitude ? -magnitude : magnitude) / 8.f;
    const Floats factor = magnitude > 1e-30f ? 1.f / scale : Floats{};
    const auto codes = [&](int first) {
      return (Words)smaller(round_to_ints(load<Floats>(block + first) * factor), splat(7));
    };
    for (int i = 0; i < kElements; i += kLanes) {
      store_bytes(to + i, (Ints)((codes(i) & 15) | codes(kElements + i) << 4));
    }
    return stored_scale(scale);
  }
};

// A sheet is the keys, or the values, of one head in one page: scales as [block][position], if
// the format has them, and then the elements.
template <class Format>
struct Sheet {
  using Element = typename Format::Element;

  Half* scales;
  Element* elements;

  static size_t scale_bytes(int size) {
    return Format::kScaled * divide_up(size, kCacheBlock) * kPageTokens * sizeof(Half);
  }
  static size_t bytes(int size) {
    return scale_bytes(size) +
           divide_up(size, kCacheBlock) * Format::kElements * kPageTokens * sizeof(Element);
  }

  Sheet(std::byte* data, int size)
      : scales(reinterpret_cast<Half*>(data)),
        elements(reinterpret_cast<Element*>(data + scale_bytes(size))) {}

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
      Element encoded[Format::kElements];
      const Half scale = Format::encode(block, encoded);
      if (Format::kScaled) scales[first / kCacheBlock * kPageTokens + slot] = scale;
      place(first, encoded);
    }
  }
};

}  // namespace STRETTO_NS
