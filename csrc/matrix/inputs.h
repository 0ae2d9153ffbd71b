// The inputs of a quantized product, and the one formula that adds a block to an output.
#pragma once

#include "matrix/kernels.h"
#include "simd/math.h"

namespace STRETTO_NS {

// One token's inputs to one block, as bytes, with the sums that the shape's offsets need. The
// matrix unit loads whole cache lines fastest.
template <class Shape>
struct alignas(Shape::kGroups > 1 && kHasMatrixUnit ? kCacheLine : 4) InputBlock {
  int8_t codes[Shape::kColumns];
  float scale;
  union {
    int32_t seeds[Shape::kGroups];  // -kZero * sum: a group's partial sum starts from it
    int16_t sums[Shape::kGroups];   // for minima per group
    float total;                    // for one minimum per block
  };
};

template <class Shape>
[[gnu::flatten]] void quantize_inputs(const float* x, int blocks, std::byte* to, int tile_tokens) {
  auto* out = reinterpret_cast<InputBlock<Shape>*>(to);
  for (int block = 0; block < blocks; block++, x += Shape::kColumns, out += tile_tokens) {
    const Floats magnitude = largest_magnitude<Shape::kColumns>(x);
    const Floats factor = byte_factor(magnitude);
    out->scale = magnitude[0] * (1.f / 127);
    for (int group = 0; group < Shape::kGroups; group++) {
      Ints sum{};
      unroll<Shape::kGroupColumns / kLanes>([&](auto vector) {
        const int column = group * Shape::kGroupColumns + vector * kLanes;
        const Ints codes = round_to_ints(load<Floats>(x + column) * factor);
        store_bytes(out->codes + column, codes);
        sum += codes << 24 >> 24;  // as bytes, since a NaN rounds to a huge number
      });
      if constexpr (Shape::kZero != 0) {
        const Ints pairs = sum_lanes<4>(sum + swap_lanes<1>(sum));
        out->seeds[group] = as_partial(-Shape::kZero * pairs[0], -Shape::kZero * pairs[2]);
      } else if constexpr (Shape::kHasMinimum && Shape::kGroups > 1) {
        out->sums[Shape::minimum_slot(group)] = int16_t(sum_lanes(sum)[0]);
      } else if constexpr (Shape::kHasMinimum) {
        out->total = float(sum_lanes(sum)[0]) * out->scale;
      }
    }
  }
}

// `dot` is the exact product of one token's codes with those of a panel, group scales included.
template <class Shape>
inline Floats add_block(Floats sum, Ints dot, const typename Shape::Scales& scales,
                        const InputBlock<Shape>& x) {
  Floats block = scales.scale * to_floats(dot);
  if constexpr (Shape::kHasMinimum && Shape::kGroups > 1) {
    Ints offset{};
    unroll<Shape::kGroups / 2>([&](auto pair) {
      offset = dot_pairs(offset, scales.minima[pair], splat(load<int32_t>(x.sums + 2 * pair)));
    });
    block = fma(scales.minimum, to_floats(offset), block);
  } else if constexpr (Shape::kHasMinimum) {
    sum = fma(scales.minimum, splat(x.total), sum);
  }
  return fma(block, splat(x.scale), sum);
}

}  // namespace STRETTO_NS
