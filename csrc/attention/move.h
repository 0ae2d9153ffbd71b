// Gives stored keys and values other places and positions, for the modes that shift a context.
#pragma once

#include <vector>

#include "attention/cache.h"

namespace STRETTO_NS {

// Mirrors core/batch.py. A place is page * kPageTokens + slot.
struct Move {
  std::vector<int> sources, targets, turns;
};

// RoPE, over the last `width` dimensions of each head of the keys.
struct KeyRope {
  int width;
  std::vector<float> frequencies;
  bool adjacent;
};

// All sources are read before any target is written, so the two may overlap in any way.
void move_layer(Workers& workers, PageCache& cache, int layer, const Move& move,
                const KeyRope& rope);

}  // namespace STRETTO_NS
