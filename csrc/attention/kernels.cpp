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

// Tiles of up to kSmallTile queries have kernels of their own, and so has the full one. Others run
// in pieces, with the same bits; that spares a seldom used format most of its compile time.
template <class Format, int kSmallTile = kTileQueries>
struct Kernels {
  using Page = Sheet<Format>;
  using Element = typename Format::Element;
  static constexpr int kElements = Format::kElements, kBlockElements = Page::kBlockElements;

  // Both kernels make one iteration per kVectors vectors of the sheet, and fetch as much.
  template <int kQueries>
  static Prefetcher fetching(Upcoming upcoming) {
    constexpr size_t kBlockBytes =
        kBlockElements * sizeof(Element) + Format::kScales * sizeof(Half);
    return {upcoming.sheet, divide_up(kVectors<kQueries> * kLanes * kBlockBytes, kCacheBlock),
            upcoming.read_once && !kFetchesInStages};  // a sheet is too short for stages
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
        unroll<kWide>(
            [&](auto vector) { keys[vector] = keys_of(page, slot + vector * kLanes, dim); });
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
      float scales[2 * kPageTokens];  // and offsets
      for (int i = 0; i < Format::kScales * kPageTokens; i += kLanes) {
        store(scales + i, load_halves(page.scales_of(dim) + i));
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
          if constexpr (Format::kFifthBitBytes) {
            values[vector] += value_fifth_bits(page, slot, dim + offset);
          }
          if (Format::kScales > 0) values[vector] *= scales[slot];
          if (Format::kScales > 1) values[vector] += scales[kPageTokens + slot];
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
        kElements == kCacheBlock ? dim : dim / kCacheBlock * kBlockElements + dim % kElements;
    return page.elements + element * kPageTokens + slot;
  }

  // Values lie as [block][position][element], so a pass reads them in order.
  static Element* value_at(Page page, size_t slot, size_t dim) {
    return page.elements + (dim / kCacheBlock * kPageTokens + slot) * kBlockElements +
           dim % kElements;
  }

  static int part_of(size_t dim) { return dim % kCacheBlock / kElements; }

  static Floats key_fifth_bits(Page page, size_t slot, size_t dim) {
    const size_t bit = dim % kCacheBlock;
    const Element* bytes = key_at(page, slot, dim - bit) + (kElements + bit / 8) * kPageTokens;
    return to_floats((load_bytes(bytes) >> int(bit % 8) & 1) << 4);
  }

  static Floats value_fifth_bits(Page page, size_t slot, size_t dim) {
    const size_t bit = dim % kCacheBlock;
    const uint32_t bits = load<uint32_t>(value_at(page, slot, dim - bit) + kElements) >> bit;
    return (splat(int32_t(bits)) & splat(1) << lane_numbers()) != 0 ? splat(16.f) : Floats{};
  }

  // One dimension of a vector of positions.
  static Floats keys_of(Page page, size_t slot, size_t dim) {
    Floats keys = Format::widen(key_at(page, slot, dim), part_of(dim));
    if constexpr (Format::kFifthBitBytes) keys += key_fifth_bits(page, slot, dim);
    if (Format::kScales > 0) keys *= load_halves(page.scales_of(dim) + slot);
    if (Format::kScales > 1) keys += load_halves(page.offsets_of(dim) + slot);
    return keys;
  }

  static void read_key(std::byte* sheet, int size, int slot, float* key) {
    const Page page(sheet, size);
    const int lane = slot % kLanes;
    for (int dim = 0; dim < size; dim++) key[dim] = keys_of(page, slot - lane, dim)[lane];
  }

  static void read_value(std::byte* sheet, int size, int slot, float* value) {
    const Page page(sheet, size);
    const int lane = slot % kLanes;
    for (int dim = 0; dim < size; dim += kLanes) {
      Floats values = Format::widen(value_at(page, slot, dim), part_of(dim));
      if constexpr (Format::kFifthBitBytes) values += value_fifth_bits(page, slot, dim);
      if (Format::kScales > 0) values *= load_halves(page.scales_of(dim) + slot - lane)[lane];
      if (Format::kScales > 1) values += load_halves(page.offsets_of(dim) + slot - lane)[lane];
      store(value + dim, values);
    }
  }

  static void write_key(std::byte* sheet, int size, int slot, const float* key) {
    const Page page(sheet, size);
    page.encode(key, size, slot, [&](int dim, const auto* block) {
      for (int i = 0; i < kBlockElements && (Format::kFifthBitBytes || dim + i < size); i++) {
        key_at(page, slot, dim)[i * kPageTokens] = block[i];
      }
    });
  }

  static void write_value(std::byte* sheet, int size, int slot, const float* value) {
    const Page page(sheet, size);
    page.encode(value, size, slot, [&](int dim, const auto* block) {
      std::copy_n(block, kBlockElements, value_at(page, slot, dim));
    });
  }

  // Calls body(first query, tile), with the tile's size as a constant.
  template <class Body>
  static void in_tiles(int count, Body&& body) {
    if (count == kTileQueries) return body(0, std::integral_constant<int, kTileQueries>{});
    for (int query = 0; query < count; query += kSmallTile) {
      with_constant<kSmallTile>(std::min(kSmallTile, count - query),
                                [&](auto tile) { body(query, tile); });
    }
  }

  static void score(std::byte* sheet, int size, const HeadRow* queries, int count, Scores* scores,
                    int first, Upcoming upcoming) {
    in_tiles(count, [&](int query, auto tile) {
      score_tile<tile>({sheet, size}, size, queries + query, scores + query, first, upcoming);
    });
  }

  static void weigh(std::byte* sheet, int size, const Scores* weights, int count, int first,
                    int slots, HeadRow* sums, Upcoming upcoming) {
    in_tiles(count, [&](int query, auto tile) {
      weigh_tile<tile>({sheet, size}, size, weights + query, first, slots, sums + query, upcoming);
    });
  }

  static constexpr CacheKernels table(std::string_view name) {
    return {name, Page::bytes, read_key, read_value, write_key, write_value, score, weigh};
  }
};

constexpr CacheKernels kCacheFormats[] = {Kernels<F16Cache>::table("f16"),
                                          Kernels<BF16Cache>::table("bf16"),
                                          Kernels<Q8Cache>::table("q8_0"),
                                          Kernels<CentredCache<4>>::table("q4_0"),
                                          Kernels<F32Cache, 4>::table("f32"),
                                          Kernels<OffsetCache<4>, 4>::table("q4_1"),
                                          Kernels<CentredCache<5>, 4>::table("q5_0"),
                                          Kernels<OffsetCache<5>, 4>::table("q5_1"),
                                          Kernels<UnevenCache, 4>::table("iq4_nl")};

}  // namespace

const CacheKernels& cache_kernels(std::string_view format) {
  for (const CacheKernels& kernels : kCacheFormats) {
    if (kernels.name == format) return kernels;
  }
  throw std::invalid_argument("no kernel for this cache format");
}

}  // namespace STRETTO_NS
