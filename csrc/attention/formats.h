// How one head's keys, or its values, lie in a page.
//
// Keys are transposed, so that a lane is a position and scores need no horizontal sum. Values
// keep a lane per dimension. `size` is the head size.
#pragma once

#include "runtime/common.h"
#include "simd/math.h"

namespace STRETTO_NS {

inline constexpr int kPageTokens = 32;
inline constexpr int kCacheBlock = 32;  // dimensions that are converted together

// Stale and masked entries are multiplied by zero, so a stored value must never be infinite.
inline Floats within_half_range(Floats x) {
  return smaller(splat(65504.f), larger(splat(-65504.f), x));
}

struct F16Cache {
  using Element = Half;
  static constexpr bool kScaled = false;

  static Floats widen(const Half* from) { return load_halves(from); }
  static Half encode(const float* block, Half* to) {
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      store_halves(to + i, within_half_range(load<Floats>(block + i)));
    }
    return 0;
  }
};

struct Q8Cache {
  using Element = int8_t;
  static constexpr bool kScaled = true;

  static Floats widen(const int8_t* from) { return to_floats(load_bytes(from)); }
  static Half encode(const float* block, int8_t* to) {
    const Floats magnitude = largest_magnitude<kCacheBlock>(block);
    for (int i = 0; i < kCacheBlock; i += kLanes) {
      store_bytes(to + i, round_to_ints(load<Floats>(block + i) * byte_factor(magnitude)));
    }
    Half scale[kLanes];
    store_halves(scale, within_half_range(magnitude / 127.f));
    return scale[0];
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
    return scale_bytes(size) + round_up(size, kCacheBlock) * kPageTokens * sizeof(Element);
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
      Element encoded[kCacheBlock];
      const Half scale = Format::encode(block, encoded);
      if (Format::kScaled) scales[first / kCacheBlock * kPageTokens + slot] = scale;
      place(first, encoded);
    }
  }
};

}  // namespace STRETTO_NS
