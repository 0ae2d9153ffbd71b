// The two forms in which the kernel reads a quantized strip, and the ways into and out of them.
#pragma once

#include <span>

#include "matrix/layout.h"

namespace STRETTO_NS {

// Turns block `index` of each row on its side, and keeps the file's order.
template <class Format, class Block>
void transpose_block(const StripSource& rows, size_t index, Block& to) {
  using Factor = typename Format::Factor;
  for (int row = 0; row < kStripRows; row++) {
    const std::byte* words = rows[row] + index * (sizeof to / kStripRows);
    const std::byte* factors = words + (Format::kFactorsFirst ? 0 : 4 * Block::kWords);
    words += Format::kFactorsFirst ? sizeof(Factor) * Format::kFactors : 0;
    for (int i = 0; i < Format::kFactors; i++) {
      to.factors[i][row] = load<Factor>(factors + sizeof(Factor) * i);
    }
    for (int i = 0; i < Block::kWords; i++) to.words[i][row] = load<uint32_t>(words + 4 * i);
  }
}

// The codes that stand for a format's kValues.
template <class Format>
inline constexpr ByteTable kCodeTable = [] {
  ByteTable table = Format::kValues;
  for (int8_t& value : table) value = int8_t(value + Format::kZero);
  return table;
}();

// As the weights stay in memory.
template <class Format>
struct Stored {
  static constexpr int kRunWords = Format::kRunSteps * Format::kBits / 8;
  using Block = StripBlock<typename Format::Factor, Format::kFactors,
                           Format::kScaleWords + Format::kRuns * kRunWords>;

  static auto scales(const Block& block, int panel) {
    return Format::scales({block.factors[0] + panel * kLanes}, {block.words[0] + panel * kLanes});
  }
  static Words codes(const Block& block, int panel, size_t run, int step) {
    const uint32_t* words = block.words[Format::kScaleWords + run * kRunWords];
    const Words codes = Codes<Format::kBits>::unpack({words + panel * kLanes}, step);
    if constexpr (requires { Format::kValues; }) return look_up(kCodeTable<Format>, codes);
    return codes;
  }

  [[gnu::flatten]] static void pack(const StripSource& rows, int blocks, std::byte* strip) {
    for (int index = 0; index < blocks; index++) {
      Block from, &to = reinterpret_cast<Block*>(strip)[index];
      transpose_block<Format>(rows, index, from);
      std::memcpy(to.factors, from.factors, sizeof to.factors);
      std::memcpy(to.words, from.words[Format::kScalesAt],
                  Format::kScaleWords * sizeof to.words[0]);
      for (int run = 0; run < Format::kRuns; run++) {
        for (int lane = 0; lane < kStripRows; lane += kLanes) {
          Words steps[Format::kRunSteps];
          unroll<Format::kRunSteps>(
              [&](auto step) { steps[step] = Format::codes({from.words[0] + lane}, run, step); });
          unroll<kRunWords>([&](auto word) {
            store(to.words[Format::kScaleWords + run * kRunWords + word] + lane,
                  Codes<Format::kBits>::pack(steps, word));
          });
        }
      }
    }
  }
};

// The very same codes and scales laid out plainly, for a strip that many tokens will pass over.
template <class Shape>
struct Unpacked {
  struct Block {
    typename Shape::Scales scales[kPanels];
    Words codes[Shape::kRuns][Shape::kRunSteps][kPanels];
  };

  static const auto& scales(const Block& block, int panel) { return block.scales[panel]; }
  static Words codes(const Block& block, int panel, size_t run, int step) {
    return block.codes[run][step][panel];
  }

  template <class Source>
  [[gnu::flatten]] static void unpack(const typename Source::Block& from, Block& to) {
    unroll<kPanels>([&](auto panel) { to.scales[panel] = Source::scales(from, panel); });
#pragma GCC unroll 1
    for (size_t run = 0; run < Shape::kRuns; run++) {
      unroll<Shape::kRunSteps / 2>([&](auto pair) {
        // Two steps often share their work, which a store between them would prevent.
        const auto read = [&](int step, int panel) {
          return Source::codes(from, panel, run, 2 * pair + step);
        };
        const Words codes[2][kPanels] = {{read(0, 0), read(0, 1)}, {read(1, 0), read(1, 1)}};
        unroll<2 * kPanels>([&](auto i) {
          to.codes[run][2 * pair + i / kPanels][i % kPanels] = codes[i / kPanels][i % kPanels];
        });
      });
    }
  }
};

template <class Shape, class Source>
void read_quantized_row(const std::byte* strip, int row, int blocks, float* to) {
  const int panel = row / kLanes, lane = row % kLanes;
  for (const auto& block :
       std::span(reinterpret_cast<const typename Source::Block*>(strip), blocks)) {
    const auto all = Source::scales(block, panel);
#pragma GCC unroll 1
    for (int step = 0; step < Shape::kColumns / 4; step++) {
      const int group = step / Shape::kGroupSteps;
      float scale = all.scale[lane], minimum = 0;
      if constexpr (Shape::kHasMinimum) minimum = all.minimum[lane];
      if constexpr (Shape::kGroups > 1) scale *= int16_t(all.groups[group][lane]);
      if constexpr (Shape::kGroups > 1 && Shape::kHasMinimum) {
        const int slot = Shape::minimum_slot(group);
        minimum *= uint16_t(all.minima[slot / 2][lane] >> slot % 2 * 16);
      }
      const uint32_t four =
          Source::codes(block, panel, step / Shape::kRunSteps, step % Shape::kRunSteps)[lane];
      for (int i = 0; i < 4; i++) *to++ = scale * int8_t((four >> 8 * i) - Shape::kZero) + minimum;
    }
  }
}

}  // namespace STRETTO_NS
