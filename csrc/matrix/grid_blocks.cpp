// Kernels for the formats with grids. Decoding costs far more than a token's products, so a strip
// is unpacked whenever there are two tokens, and formats of one shape share the kernel that
// follows.
#include "matrix/catalog.h"
#include "matrix/grid_formats.h"
#include "matrix/quantized.h"

namespace STRETTO_NS {
namespace {

// As the weights stay in memory.
template <class Format>
struct Indexed {
  using Block = StripBlock<Half, Format::kFactors, Format::kWords>;

  static auto scales(const Block& block, int panel) {
    return Format::scales({block.factors[0] + panel * kLanes}, {block.words[0] + panel * kLanes});
  }
  static Words codes(const Block& block, int panel, size_t run, int step) {
    const Words octet = Format::octet({block.words[0] + panel * kLanes}, run, step / 2);
    return look_up(kCodeTable<Format>, octet >> step % 2 * 4 & 0x0f0f0f0f);
  }

  static void pack(const StripSource& rows, int blocks, std::byte* strip) {
    for (int index = 0; index < blocks; index++) {
      transpose_block<Format>(rows, index, reinterpret_cast<Block*>(strip)[index]);
    }
  }
};

template <class Format>
void multiply_indexed(const StripProduct& product) {
  using Shape = typename Format::Shape;
  using Source = Indexed<Format>;
  const auto* stored = reinterpret_cast<const typename Source::Block*>(product.weights);
  const Prefetcher ahead =
      weights_ahead(product, product.blocks * sizeof *stored, product.blocks * Shape::kRuns);
  if (product.tokens.tiles == 1 && product.tokens.size(0) == 1) {
    sweep<QuantizedKernel<Shape, Source, lines_per_run<Shape, Source>(1)>, 1>(stored, product,
                                                                              ahead);
  } else {
    sweep<QuantizedKernel<Shape, Unpacked<Shape>, 2>>(unpack_strip<Shape, Source>(product), product,
                                                      ahead);
  }
}

template <class Format>
constexpr FormatKernels grid_kernels(std::string_view name) {
  return quantized_kernels<Format, Indexed<Format>, multiply_indexed<Format>>(name);
}

}  // namespace

constinit const FormatKernels kIQ1_S = grid_kernels<IQ1_S>("IQ1_S");
constinit const FormatKernels kIQ1_M = grid_kernels<IQ1_M>("IQ1_M");
constinit const FormatKernels kIQ2_XXS = grid_kernels<IQ2_XXS>("IQ2_XXS");
constinit const FormatKernels kIQ2_XS = grid_kernels<IQ2_XS>("IQ2_XS");
constinit const FormatKernels kIQ2_S = grid_kernels<IQ2_S>("IQ2_S");
constinit const FormatKernels kIQ3_XXS = grid_kernels<IQ3_XXS>("IQ3_XXS");
constinit const FormatKernels kIQ3_S = grid_kernels<IQ3_S>("IQ3_S");

}  // namespace STRETTO_NS
