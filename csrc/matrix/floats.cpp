// Kernels for F32, F16 and BF16 weights. A block is one column, and inputs stay in float32.
#include "matrix/catalog.h"
#include "matrix/sweep.h"

namespace STRETTO_NS {
namespace {

struct F32 {
  using Element = float;
  static Floats widen(const float* from) { return load<Floats>(from); }
};

struct F16 {
  using Element = Half;
  static Floats widen(const Half* from) { return load_halves(from); }
};

struct BF16 {
  using Element = uint16_t;
  static Floats widen(const uint16_t* from) { return (Floats)(load_shorts(from) << 16); }
};

template <class Format>
struct FloatKernel {
  using Element = typename Format::Element;
  using Block = Element[kLanes];
  using Input = float;

  template <int kTokens>
  [[gnu::flatten, gnu::noinline]] static Prefetcher multiply(const Block* w, const float* x,
                                                             int columns, Prefetcher ahead,
                                                             TileSums& out) {
    Floats sums[kTokens][kPanels] = {};
    for (int column = 0; column < columns; column++, w += kPanels, x += kTokens) {
      ahead.fetch_and_advance<divide_up<int>(kPanels * sizeof(Block), kCacheLine)>();
      unroll<kPanels>([&](auto panel) {
        const Floats weights = Format::widen(w[panel]);
        unroll<kTokens>([&](auto token) {
          sums[token][panel] = fma(weights, splat(x[token]), sums[token][panel]);
        });
      });
    }
    unroll<kTokens * kPanels>(
        [&](auto i) { out[i / kPanels][i % kPanels] = sums[i / kPanels][i % kPanels]; });
    return ahead;
  }

  static void multiply_strip(const StripProduct& product) {
    const size_t strip_bytes = product.blocks * kPanels * sizeof(Block);
    sweep<FloatKernel>(reinterpret_cast<const Block*>(product.weights), product,
                       weights_ahead(product, strip_bytes, product.blocks));
  }

  static void pack(const StripSource& rows, int columns, std::byte* strip) {
    Element* to = reinterpret_cast<Element*>(strip);
    for (size_t column = 0; column < size_t(columns); column++) {
      for (const std::byte* row : rows) *to++ = load<Element>(row + column * sizeof(Element));
    }
  }

  static void read_row(const std::byte* strip, int row, int columns, float* to) {
    const Block* from = reinterpret_cast<const Block*>(strip) + row / kLanes;
    for (int i = 0; i < columns; i++) to[i] = Format::widen(from[i * kPanels])[row % kLanes];
  }

  static void prepare(const float* from, int columns, std::byte* to, int tile_tokens) {
    for (int i = 0; i < columns; i++) reinterpret_cast<float*>(to)[i * tile_tokens] = from[i];
  }

  static constexpr FormatKernels kernels(std::string_view name) {
    return {name, 1, sizeof(Element), sizeof(float), 0, pack, read_row, prepare, multiply_strip};
  }
};

}  // namespace

constinit const FormatKernels kF32 = FloatKernel<F32>::kernels("F32");
constinit const FormatKernels kF16 = FloatKernel<F16>::kernels("F16");
constinit const FormatKernels kBF16 = FloatKernel<BF16>::kernels("BF16");

}  // namespace STRETTO_NS
