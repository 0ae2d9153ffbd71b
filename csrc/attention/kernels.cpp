#include "attention/kernels.h"

#include "runtime/prefetch.h"

namespace STRETTO_NS {
namespace {

// As many vectors side by side as the registers hold, within a page or a block.
template <int kQueries>
constexpr int kVectors = std::min(4 * kQueries <= kAccumulators ? 4 : 2, kPageTokens / kLanes);

template <int kQueries, class Body>
void each_sum(Body&& body) {
  unroll<kQueries>(
      [&](auto query) { unroll<kVectors<kQueries>>([&](auto vector) { body(query, vector); }); });
}

template <class Format>
struct Kernels {
  using Page = Sheet<Format>;
  using Element = typename Format::Element;
  static constexpr int kElements = Format::kElements;

  // Both kernels make one iteration per kVectors vectors of the sheet, and fetch as much.
  template <int kQueries>
  static Prefetcher fetching(Upcoming upcoming) {
    constexpr size_t kBlockBytes = kElements * sizeof(Element) + Format::kScaled * sizeof(Half);
    return {upcoming.sheet, divide_up(kVectors<kQueries> * kLanes * kBlockBytes, kCacheBlock),
            upcoming.read_once};
  }

  template <int kQueries>
  [[gnu::flatten, gnu::noinline]] static void score_tile(Page page, int size,
                                                         const HeadRow* queries, Scores* scores,
                                                         int first, Upcoming upcoming) {
    constexpr int kWide = kVectors<kQueries>;
    Prefetcher ahead = fetching<kQueries>(upcoming);
    for (int slot = 0; slot < kPageTokens; slot += kWide * kLanes) {
      Floats sums[kQueries][kWide] = {};
      for (size_t dim = 0; dim < size_t(size); dim++) {
        ahead.fetch_and_advance();
        Floats keys[kWide];
        unroll<kWide>([&](auto vector) {
          const size_t at = slot + vector * kLanes;
          keys[vector] = Format::widen(key_at(page, at, dim), part_of(dim));
          if (Format::kScaled) {
            keys[vector] *= load_halves(page.scales + dim / kCacheBlock * kPageTokens + at);
          }
        });
        each_sum<kQueries>([&](auto query, auto vector) {
          sums[query][vector] = fma(keys[vector], splat(queries[query][dim]), sums[query][vector]);
        });
      }
      each_sum<kQueries>([&](auto query, auto vector) {
        store(scores[query] + first + slot + vector * kLanes, sums[query][vector]);
      });
    }
  }

  template <int kQueries>
  [[gnu::flatten, gnu::noinline]] static void weigh_tile(Page page, int size, const Scores* weights,
                                                         int first, int slots, HeadRow* out,
                                                         Upcoming upcoming) {
    constexpr int kWide = kVectors<kQueries>;
    Prefetcher ahead = fetching<kQueries>(upcoming);
    for (int dim = 0; dim < size; dim += kWide * kLanes) {
      float scales[kPageTokens];
      for (int slot = 0; Format::kScaled && slot < kPageTokens; slot += kLanes) {
        store(scales + slot, load_halves(page.scales + dim / kCacheBlock * kPageTokens + slot));
      }
      Floats sums[kQueries][kWide];
      each_sum<kQueries>([&](auto query, auto vector) {
        sums[query][vector] = load<Floats>(out[query] + dim + vector * kLanes);
      });
      for (size_t slot = 0; slot < size_t(slots); slot++) {
        ahead.fetch_and_advance();
        Floats values[kWide];
        unroll<kWide>([&](auto vector) {
          const size_t offset = vector * kLanes;
          values[vector] =
              Format::widen(value_at(page, slot, dim) + offset % kElements, part_of(dim + offset));
          if (Format::kScaled) values[vector] *= scales[slot];
        });
        each_sum<kQueries>([&](auto query, auto vector) {
          const Floats weight = splat((weights[query] + first)[slot]);
          sums[query][vector] = fma(values[vector], weight, sums[query][vector]);
        });
      }
      each_sum<kQueries>([&](auto query, auto vector) {
        store(out[query] + dim + vector * kLanes, sums[query][vector]);
      });
    }
  }

  // Keys lie as [block][element][position].
  static Element* key_at(Page page, size_t slot, size_t dim) {
    const size_t element =
        kElements == kCacheBlock ? dim : dim / kCacheBlock * kElements + dim % kElements;
    return page.elements + element * kPageTokens + slot;
  }

  // Values lie as [block][position][element], so a pass reads them in order.
  static Element* value_at(Page page, size_t slot, size_t dim) {
    return page.elements + (dim / kCacheBlock * kPageTokens + slot) * kElements + dim % kElements;
  }

  static int part_of(size_t dim) { return dim % kCacheBlock / kElements; }

  static void write_key(std::byte* sheet, int size, int slot, const float* key) {
    const Page page(sheet, size);
    page.encode(key, size, slot, [&](int dim, const auto* block) {
      for (int i = 0; i < kElements && dim + i < size; i++) {
        key_at(page, slot, dim)[i * kPageTokens] = block[i];
      }
    });
  }

  static void write_value(std::byte* sheet, int size, int slot, const float* value) {
    const Page page(sheet, size);
    page.encode(value, size, slot, [&](int dim, const auto* block) {
      std::copy_n(block, kElements, value_at(page, slot, dim));
    });
  }

  static void score(std::byte* sheet, int size, const HeadRow* queries, int count, Scores* scores,
                    int first, Upcoming upcoming) {
    with_constant<kTileQueries>(count, [&](auto tile) {
      score_tile<tile>({sheet, size}, size, queries, scores, first, upcoming);
    });
  }

  static void weigh(std::byte* sheet, int size, const Scores* weights, int count, int first,
                    int slots, HeadRow* sums, Upcoming upcoming) {
    with_constant<kTileQueries>(count, [&](auto tile) {
      weigh_tile<tile>({sheet, size}, size, weights, first, slots, sums, upcoming);
    });
  }

  static constexpr CacheKernels table(std::string_view name) {
    return {name, Page::bytes, write_key, write_value, score, weigh};
  }
};

constexpr CacheKernels kCacheFormats[] = {
    Kernels<F16Cache>::table("f16"), Kernels<BF16Cache>::table("bf16"),
    Kernels<Q8Cache>::table("q8_0"), Kernels<Q4Cache>::table("q4_0")};

}  // namespace

const CacheKernels& cache_kernels(std::string_view format) {
  for (const CacheKernels& kernels : kCacheFormats) {
    if (kernels.name == format) return kernels;
  }
  throw std::invalid_argument("no kernel for this cache format");
}

}  // namespace STRETTO_NS
