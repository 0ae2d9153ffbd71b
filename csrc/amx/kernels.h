// Hands products of many tokens to the matrix unit. Its integer sums are the usual kernel's, and
// `add_block` adds them up for both, so the bits are the same.
#pragma once

#include "amx/small_kernel.h"
#include "amx/super_kernel.h"

namespace STRETTO_NS::amx {

template <class Shape, class Source, auto kUsual>
constexpr FormatKernels with_unit(FormatKernels kernels) {
  using Kernel = std::conditional_t<Shape::kGroups == 1, SmallKernel<Shape>, SuperKernel<Shape>>;
  // So a tile's size tells which kernel it is for.
  static_assert(Kernel::kTokens / 2 > kTileTokens && Kernel::kFewestTokens > kTileTokens);
  kernels.tiling = [](int tokens) {
    return Tiling(tokens, tokens < Kernel::kFewestTokens ? kTileTokens : Kernel::kTokens);
  };
  kernels.multiply = [](const StripProduct& product) {
    if (product.tokens.size(0) <= kTileTokens) return kUsual(product);
    Kernel::template multiply<Source>(product);
  };
  return kernels;
}

}  // namespace STRETTO_NS::amx
