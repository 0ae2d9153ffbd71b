// The arithmetic of a block, which formats share however they store their bits.
//
// A weight is  scale * group scale * (code - kZero) + minimum,  and code - kZero is at most
// kLargestCode in magnitude. The kernel's loop takes a run of columns at a time: one group, or two.
#pragma once

#include "matrix/layout.h"

namespace STRETTO_NS {

template <int kColumnCount, int kGroupCount, int kLargest, bool kMinimum,
          int kRunCount = kGroupCount>
struct BlockShape {
  static constexpr int kColumns = kColumnCount, kGroups = kGroupCount, kRuns = kRunCount;
  static constexpr int kGroupColumns = kColumns / kGroups;
  static constexpr int kGroupSteps = kGroupColumns / 4, kRunSteps = kColumns / kRuns / 4;
  static constexpr int kLargestCode = kLargest;
  static constexpr bool kHasMinimum = kMinimum;

  // An offset needs a group's products to fit in one narrow partial sum. Larger codes are bytes.
  static constexpr bool kFullBytes = kLargestCode > 32;
  static constexpr int kZero = kHasMinimum ? 0 : kFullBytes ? kByteBias : kLargestCode;
};

// 32 weights under one scale, and perhaps one minimum.
template <int kLargest, bool kMinimum = false>
struct SmallBlocks : BlockShape<32, 1, kLargest, kMinimum> {
  using Shape = SmallBlocks;

  struct Scales {
    Floats scale, minimum;
  };
  static Scales scales(PanelHalves halves, PanelWords) {
    return {halves[0], kMinimum ? halves[1] : Floats{}};
  }
};

// 256 weights in groups, each with a signed scale.
template <int kGroups, int kLargest, int kRuns = kGroups>
struct SuperBlocks : BlockShape<256, kGroups, kLargest, false, kRuns> {
  using Shape = SuperBlocks;

  struct Scales {
    Floats scale;
    Ints groups[kGroups];
  };
  static Scales scaled(Floats scale, auto scale_of_group) {
    Scales out;
    out.scale = scale;
    unroll<kGroups>(
        [&](auto group) { out.groups[group] = as_multiplier((Ints)scale_of_group(group)); });
    return out;
  }
};

// 256 weights in groups, each with a scale and a minimum.
template <int kGroups, int kLargest>
struct SuperBlocksWithMinima : BlockShape<256, kGroups, kLargest, true, 8> {
  using Shape = SuperBlocksWithMinima;

  struct Scales {
    Floats scale, minimum;
    Ints groups[kGroups];
    Words minima[kGroups / 2];  // two 16-bit values a lane, to be multiplied by `minimum`
  };
  // Each function gives a word with the values of groups 4i to 4i + 3, a byte each.
  static Scales scaled(PanelHalves halves, auto four_scales, auto four_minima) {
    Scales out;
    out.scale = halves[0];
    out.minimum = -halves[1];
    unroll<kGroups>([&](auto group) {
      out.groups[group] = as_multiplier((Ints)(four_scales(group / 4) >> group % 4 * 8 & 0xff));
    });
    unroll<kGroups / 2>(
        [&](auto pair) { out.minima[pair] = four_minima(pair / 2) >> pair % 2 * 8 & 0x00ff00ff; });
    return out;
  }
  // Where a group's minimum lies among the 16-bit values: pairs are groups 0 and 2, 1 and 3, ...
  static constexpr int minimum_slot(int group) {
    return group / 4 * 4 + group % 2 * 2 + group % 4 / 2;
  }
};

}  // namespace STRETTO_NS
