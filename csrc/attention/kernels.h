// The two products of attention, a page at a time, for a tile of queries that share a head.
//
// Each output has one accumulator, fed in ascending order, whatever the size of the tile.
#pragma once

#include <string_view>

#include "attention/formats.h"

namespace STRETTO_NS {

inline constexpr int kTileQueries = kAccumulators / 2;
inline constexpr int kLargestHead = 576;  // a latent key

// Softmax is taken over segments anchored at multiples of this, and segments are merged in
// order. So the result is the same whether one thread or many work on a sequence.
inline constexpr int kSegmentTokens = 256;

// The padding keeps the queries' rows in different cache sets.
using Scores = float[kSegmentTokens + 16];
using HeadRow = float[kLargestHead + 16];

// A sheet to fetch meanwhile.
struct Upcoming {
  const std::byte* sheet;
  bool read_once;
};

struct CacheKernels {
  std::string_view name;
  size_t (*sheet_bytes)(int size);
  void (*read_key)(std::byte* sheet, int size, int slot, float* key);
  void (*read_value)(std::byte* sheet, int size, int slot, float* value);  // in whole vectors
  void (*write_key)(std::byte* sheet, int size, int slot, const float* key);
  void (*write_value)(std::byte* sheet, int size, int slot, const float* value);
  // scores[query][first + slot] = queries[query] . key[slot], for the whole page.
  void (*score)(std::byte* sheet, int size, const HeadRow* queries, int count, Scores* scores,
                int first, Upcoming upcoming);
  // sums[query] += weights[query][first + slot] * value[slot], for the first `slots` slots.
  void (*weigh)(std::byte* sheet, int size, const Scores* weights, int count, int first, int slots,
                HeadRow* sums, Upcoming upcoming);
};

const CacheKernels& cache_kernels(std::string_view format);

}  // namespace STRETTO_NS
