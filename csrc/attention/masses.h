// How much attention each page would get from some queries, for the modes that choose among pages.
#pragma once

#include <span>

#include "attention/cache.h"

namespace STRETTO_NS {

struct Look {
  const float* queries;  // [row][head][dimension], with the layer's scale applied
  int rows, heads;
  const int* seen;  // [row][page]: how many of its positions
};

// out[row][head][page] = log(sum(exp(score))) over the positions seen.
void page_masses(Workers& workers, const PageCache& cache, int layer, const Look& look,
                 std::span<const int> pages, float* out);

}  // namespace STRETTO_NS
