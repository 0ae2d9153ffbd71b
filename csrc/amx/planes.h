// The form in which the matrix unit reads a block: planes of plain bytes.
//
// The unit cannot scale a part of a sum, so the scales of groups go into the weights. Those then
// need two planes:  group scale * (code - kZero) = plane 0 + (plane 1 << kShift).
#pragma once

#include "matrix/kernels.h"

namespace STRETTO_NS::amx {

template <class Shape>
struct Planes {
  static constexpr int kCount = Shape::kGroups > 1 ? 2 : 1;
  // With minima, codes have at most five bits and scales six, so a code times three of them is a
  // byte.
  static constexpr bool kSplitsScales = Shape::kHasMinimum;
  static constexpr int kShift = kSplitsScales ? 3 : 8;
  static constexpr bool is_signed(int plane) { return !kSplitsScales && plane == kCount - 1; }

  Words steps[kPanels][kCount][Shape::kColumns / 4];
  typename Shape::Scales scales[kPanels];

  template <class Source>
  [[gnu::flatten]] void fill(const typename Source::Block& from) {
    unroll<kPanels>([&](auto panel) { scales[panel] = Source::scales(from, panel); });
#pragma GCC unroll 1
    for (size_t run = 0; run < Shape::kRuns; run++) {
      unroll<kPanels>([&](auto panel) {
        // Steps often share their work, which a store between them would prevent.
        Words codes[Shape::kRunSteps];
        unroll<Shape::kRunSteps>(
            [&](auto step) { codes[step] = Source::codes(from, panel, run, step); });
        unroll<Shape::kRunSteps>(
            [&](auto step) { put(codes[step], panel, run * Shape::kRunSteps + step); });
      });
    }
  }

 private:
  using Bytes = uint8_t __attribute__((vector_size(sizeof(Words))));
  using Pairs = uint16_t __attribute__((vector_size(sizeof(Words))));

  Pairs scale_at(int panel, size_t step) const {
    const Words scale = (Words)scales[panel].groups[step / Shape::kGroupSteps];
    return (Pairs)((scale & 0xffff) | scale << 16);
  }

  void put(Words codes, int panel, size_t step) {
    auto& planes = steps[panel];
    if constexpr (kCount == 1) {
      planes[0][step] = (Words)((Bytes)codes - uint8_t(Shape::kZero));
    } else if constexpr (kSplitsScales) {
      const Pairs scale = scale_at(panel, step);
      planes[0][step] = (Words)((Pairs)codes * (scale & 7));
      planes[1][step] = (Words)((Pairs)codes * (scale >> 3));
    } else {
      const Pairs scale = scale_at(panel, step);
      const Pairs even = (((Pairs)codes & 0xff) - Shape::kZero) * scale;
      const Pairs odd = (((Pairs)codes >> 8) - Shape::kZero) * scale;
      planes[0][step] = (Words)((even & 0xff) | odd << 8);
      planes[1][step] = (Words)(even >> 8 | (odd & 0xff00));
    }
  }
};

}  // namespace STRETTO_NS::amx
