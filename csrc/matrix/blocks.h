// The two forms in which the kernel reads a quantized strip, and the ways into and out of them.
#pragma once

#include <span>

#include "matrix/formats.h"

namespace STRETTO_NS {

template <class Format>
inline constexpr int kGroupColumns = Format::kColumns / Format::kGroups;

template <class Format>
inline constexpr int kGroupSteps = kGroupColumns<Format> / 4;

// As the weights stay in memory.
template <class Format>
struct Stored {
  static constexpr int kGroupWords = kGroupSteps<Format> * Format::kBits / 8;
  using Block = StripBlock<Format::kHalves, Format::kScaleWords + Format::kGroups * kGroupWords>;
  static constexpr size_t kRowBytes = sizeof(Block) / kStripRows;

  static auto scales(const Block& block, int panel) {
    return Format::scales({block.halves[0] + panel * kLanes}, {block.words[0] + panel * kLanes});
  }
  static Words codes(const Block& block, int panel, size_t group, int step) {
    const uint32_t* words = block.words[Format::kScaleWords + group * kGroupWords];
    return Codes<Format::kBits>::unpack({words + panel * kLanes}, step);
  }

  [[gnu::flatten]] static void pack(const StripSource& rows, int blocks, std::byte* strip) {
    for (int index = 0; index < blocks; index++) {
      Block& to = reinterpret_cast<Block*>(strip)[index];
      uint32_t words[Block::kWords][kStripRows];  // in the file's order
      for (int row = 0; row < kStripRows; row++) {
        const std::byte* from = rows[row] + index * kRowBytes;
        const std::byte* halves = from + (Format::kHalvesFirst ? 0 : 4 * Block::kWords);
        from += Format::kHalvesFirst ? 2 * Block::kHalves : 0;
        for (int i = 0; i < Block::kHalves; i++) to.halves[i][row] = load<Half>(halves + 2 * i);
        for (int i = 0; i < Block::kWords; i++) words[i][row] = load<uint32_t>(from + 4 * i);
      }
      std::memcpy(to.words, words[Format::kScalesAt], Format::kScaleWords * sizeof words[0]);
      for (int group = 0; group < Format::kGroups; group++) {
        for (int lane = 0; lane < kStripRows; lane += kLanes) {
          Words steps[kGroupSteps<Format>];
          unroll<kGroupSteps<Format>>(
              [&](auto step) { steps[step] = Format::codes({words[0] + lane}, group, step); });
          unroll<kGroupWords>([&](auto word) {
            store(to.words[Format::kScaleWords + group * kGroupWords + word] + lane,
                  Codes<Format::kBits>::pack(steps, word));
          });
        }
      }
    }
  }

  static void read_row(const std::byte* strip, int row, int blocks, float* to) {
    const int panel = row / kLanes, lane = row % kLanes;
    for (const Block& block : std::span(reinterpret_cast<const Block*>(strip), blocks)) {
      const auto all = scales(block, panel);
      for (int group = 0; group < Format::kGroups; group++) {
        float scale = all.scale[lane], minimum = 0;
        if constexpr (Format::kHasMinimum) minimum = all.minimum[lane];
        if constexpr (Format::kGroups > 1) scale *= int16_t(all.groups[group][lane]);
        if constexpr (Format::kGroups > 1 && Format::kHasMinimum) {
          const int slot = Format::minimum_slot(group);
          minimum *= uint16_t(all.minima[slot / 2][lane] >> slot % 2 * 16);
        }
        for (int step = 0; step < kGroupSteps<Format>; step++) {
          const uint32_t four = codes(block, panel, group, step)[lane];
          for (int i = 0; i < 4; i++)
            *to++ = scale * int8_t((four >> 8 * i) - Format::kZero) + minimum;
        }
      }
    }
  }
};

// The very same codes and scales laid out plainly, for a strip that many tokens will pass over.
template <class Format>
struct Unpacked {
  struct Block {
    typename Format::Scales scales[kPanels];
    Words codes[Format::kGroups][kGroupSteps<Format>][kPanels];
  };

  static const auto& scales(const Block& block, int panel) { return block.scales[panel]; }
  static Words codes(const Block& block, int panel, size_t group, int step) {
    return block.codes[group][step][panel];
  }

  [[gnu::flatten]] static void unpack(const typename Stored<Format>::Block& from, Block& to) {
    unroll<kPanels>([&](auto panel) { to.scales[panel] = Stored<Format>::scales(from, panel); });
    for (int group = 0; group < Format::kGroups; group++) {
      unroll<kGroupSteps<Format>>([&](auto step) {
        unroll<kPanels>([&](auto panel) {
          to.codes[group][step][panel] = Stored<Format>::codes(from, panel, group, step);
        });
      });
    }
  }
};

}  // namespace STRETTO_NS
