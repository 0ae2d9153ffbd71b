#include "attention/masses.h"

#include <cmath>

#include "attention/softmax.h"

namespace STRETTO_NS {
namespace {

constexpr int kPagesPerTask = 32;

}  // namespace

void page_masses(Workers& workers, const PageCache& cache, int index, const Look& look,
                 std::span<const int> pages, float* out) {
  const PageCache::Layer& layer = cache.layer(index);
  require(look.heads % layer.heads == 0, "widths differ");
  for (const int page : pages) require(page >= 0 && page < cache.pages(), "no such page");
  const int group = look.heads / layer.heads, size = layer.key_size, count = int(pages.size());
  const Tiling tiling(look.rows * group, kTileQueries);

  workers.run(layer.heads * divide_up(count, kPagesPerTask), [&](int task, int) {
    const int kv_head = task % layer.heads, begin = task / layer.heads * kPagesPerTask;
    const int end = std::min(begin + kPagesPerTask, count);
    alignas(kCacheLine) HeadRow queries[kTileQueries];
    alignas(kCacheLine) Scores scores[kTileQueries];
    for (int tile = 0; tile < tiling.tiles; tile++) {
      const auto row = [&](int i) { return size_t((tiling.first(tile) + i) / group); };
      const auto query = [&](int i) {
        return row(i) * look.heads + kv_head * group + (tiling.first(tile) + i) % group;
      };
      for (int i = 0; i < tiling.size(tile); i++) {
        std::copy_n(look.queries + query(i) * size, size, queries[i]);
      }
      for (int page = begin; page < end; page++) {
        const Upcoming next{cache.key_sheet(layer, pages[std::min(page + 1, end - 1)], kv_head),
                            false};
        cache.keys.score(cache.key_sheet(layer, pages[page], kv_head), size, queries,
                         tiling.size(tile), scores, 0, next);
        for (int i = 0; i < tiling.size(tile); i++) {
          const Range seen{0, look.seen[row(i) * count + page]};
          const auto [peak, total] = weigh_scores(scores[i], seen, kPageTokens);
          out[query(i) * count + page] = peak + std::log(total);
        }
      }
    }
  });
}

}  // namespace STRETTO_NS
