// Causal attention over pages: store the step's keys and values, then read them back, so that a
// token sees its neighbours after the cache's rounding whether or not they share its step.
#include "attention/softmax.h"
#include "ops/ops.h"

namespace STRETTO_NS {
namespace {

constexpr int kRowsPerWrite = 2 * kPageTokens;

// With fewer tiles than this for each thread, a task is one segment of a tile.
constexpr int kTilesPerThread = 32;

// Queries of one span that share a KV head. They are numbered row by row, then head by head.
struct Tile {
  const Span* span;
  int span_row;  // where the span starts in the step
  int kv_head, first, count;
  int length;      // positions that the last query sees
  int first_task;  // when tiles are split

  int segments() const { return divide_up(length, kSegmentTokens); }
};

// The attention of a tile's queries over some of its segments.
struct alignas(kCacheLine) TileResult {
  HeadRow sums[kTileQueries];
  Normalizer normalizers[kTileQueries];
};

class Attend final : public Op {
 public:
  Attend(BufferPtr queries, BufferPtr keys, BufferPtr values, std::shared_ptr<PageCache> cache,
         int layer, float scale, BufferPtr out)
      : queries_(queries),
        keys_(keys),
        values_(values),
        out_(out),
        cache_(cache),
        layer_(cache->layer(layer)),
        size_(layer_.head_size),
        padded_(round_up(size_, kCacheBlock)),
        group_(queries->width() / (layer_.heads * size_)),
        scale_(scale) {
    require(keys->width() == layer_.heads * size_ && values->width() == keys->width() &&
                queries->width() == group_ * keys->width() && out->width() == queries->width(),
            "widths differ");
  }

  void run(const Step& step) override {
    check(step);
    out_->resize(int(step.rows.size()));
    write_cache(step);
    const std::vector<Tile> tiles = cut_tiles(step);
    if (tiles.empty()) return;
    const int count = int(tiles.size()),
              segments = tiles.back().first_task + tiles.back().segments();
    if (segments > count && count < kTilesPerThread * step.workers.size()) {
      run_split(step, tiles, segments);
    } else {
      step.workers.run(count, [&](int index, int) {
        run_whole(tiles[index], tiles[std::min(index + 1, count - 1)]);
      });
    }
  }

 private:
  void check(const Step& step) const {
    const int rows = int(step.rows.size());
    require(queries_->rows() == rows && keys_->rows() == rows && values_->rows() == rows,
            "rows differ");
    for (const Span& span : step.spans) {
      require(span.start + span.tokens.size() <= span.pages.size() * kPageTokens,
              "a span has too few pages");
      for (const int page : span.pages) {
        require(page >= 0 && page < cache_->pages(), "a page is outside the cache");
      }
    }
  }

  void write_cache(const Step& step) const {
    const int rows = int(step.rows.size()), runs = divide_up(rows, kRowsPerWrite);
    step.workers.run(layer_.heads * runs, [&](int task, int) {
      const int head = task / runs, first = task % runs * kRowsPerWrite;
      for (int index = first; index < std::min(rows, first + kRowsPerWrite); index++) {
        const Row& row = step.rows[index];
        const int page = row.span->pages[row.position / kPageTokens];
        const int slot = row.position % kPageTokens;
        cache_->keys.write_key(cache_->key_sheet(layer_, page, head), size_, slot,
                               keys_->row(index) + head * size_);
        cache_->values.write_value(cache_->value_sheet(layer_, page, head), size_, slot,
                                   values_->row(index) + head * size_);
      }
    });
  }

  // Head by head, so that a thread reads the keys that it has just written.
  std::vector<Tile> cut_tiles(const Step& step) const {
    std::vector<Tile> tiles;
    int tasks = 0;
    for (int head = 0; head < layer_.heads; head++) {
      int row = 0;
      for (const Span& span : step.spans) {
        const Tiling tiling(int(span.tokens.size()) * group_, kTileQueries);
        for (int i = 0; i < tiling.tiles; i++) {
          const int first = tiling.first(i), count = tiling.size(i);
          const int length = span.start + (first + count - 1) / group_ + 1;
          tiles.push_back({&span, row, head, first, count, length, tasks});
          tasks += tiles.back().segments();
        }
        row += int(span.tokens.size());
      }
    }
    return tiles;
  }

  void run_whole(const Tile& tile, const Tile& next) const {
    alignas(kCacheLine) HeadRow queries[kTileQueries];
    gather_queries(tile, queries);
    TileResult running, later;
    attend_segment(tile, 0, queries, running, next);
    for (int segment = 1; segment < tile.segments(); segment++) {
      attend_segment(tile, segment, queries, later, next);
      for (int i = 0; i < tile.count; i++) {
        if (visible(tile, i, segment) <= 0) continue;
        merge(running.normalizers[i], running.sums[i], later.normalizers[i], later.sums[i], size_);
      }
    }
    for (int i = 0; i < tile.count; i++) finish(tile, i, running.normalizers[i], running.sums[i]);
  }

  void run_split(const Step& step, const std::vector<Tile>& tiles, int tasks) const {
    // Each query of each task leaves its sums, then its normalizer.
    const size_t stride = padded_ + kCacheLine / sizeof(float);
    const int most = std::ranges::max(tiles, {}, &Tile::count).count;
    auto* results =
        reinterpret_cast<float*>(step.scratch.reserve(stride * sizeof(float) * tasks * most));
    const auto result = [&](size_t task, int query) {
      return results + (task * most + query) * stride;
    };

    step.workers.run(tasks, [&](int task, int) {
      const auto next = std::ranges::upper_bound(tiles, task, {}, &Tile::first_task);
      const Tile& tile = next[-1];
      alignas(kCacheLine) HeadRow queries[kTileQueries];
      gather_queries(tile, queries);
      TileResult part;
      attend_segment(tile, task - tile.first_task, queries, part,
                     next == tiles.end() ? tile : *next);
      for (int i = 0; i < tile.count; i++) {
        store(std::copy_n(part.sums[i], padded_, result(task, i)), part.normalizers[i]);
      }
    });

    step.workers.run(int(tiles.size()), [&](int index, int) {
      const Tile& tile = tiles[index];
      for (int i = 0; i < tile.count; i++) {
        float* sums = result(tile.first_task, i);
        auto running = load<Normalizer>(sums + padded_);
        for (int segment = 1; visible(tile, i, segment) > 0; segment++) {
          const float* later = result(tile.first_task + segment, i);
          merge(running, sums, load<Normalizer>(later + padded_), later, size_);
        }
        finish(tile, i, running, sums);
      }
    });
  }

  // `next` is the tile that this thread is likely to take next, and serves only for prefetching.
  void attend_segment(const Tile& tile, int segment, const HeadRow* queries, TileResult& out,
                      const Tile& next) const {
    const int begin = segment * kSegmentTokens;
    const int length = std::min(kSegmentTokens, tile.length - begin);
    const int pages = divide_up(length, kPageTokens);
    const int* page_ids = &tile.span->pages[begin / kPageTokens];

    // The sheets in the order of reading: keys, values, and the keys that come after.
    std::byte* sheets[2 * kSegmentTokens / kPageTokens + 1];
    for (int i = 0; i < pages; i++) {
      sheets[i] = cache_->key_sheet(layer_, page_ids[i], tile.kv_head);
      sheets[pages + i] = cache_->value_sheet(layer_, page_ids[i], tile.kv_head);
    }
    sheets[2 * pages] = segment + 1 < tile.segments()
                            ? cache_->key_sheet(layer_, page_ids[pages], tile.kv_head)
                            : cache_->key_sheet(layer_, next.span->pages[0], next.kv_head);
    const bool only_tile = tile.count == int(tile.span->tokens.size()) * group_;
    const auto upcoming = [&](int sheet) { return Upcoming{sheets[sheet + 1], only_tile}; };

    alignas(kCacheLine) Scores scores[kTileQueries];
    for (int i = 0; i < pages; i++) {
      cache_->keys.score(sheets[i], size_, queries, tile.count, scores, i * kPageTokens,
                         upcoming(i));
    }
    for (int i = 0; i < tile.count; i++) {
      out.normalizers[i] = weigh_scores(scores[i], visible(tile, i, segment), length);
      std::fill_n(out.sums[i], padded_, 0.f);
    }
    for (int i = 0; i < pages; i++) {
      const int first = i * kPageTokens;
      cache_->values.weigh(sheets[pages + i], size_, scores, tile.count, first,
                           std::min(kPageTokens, length - first), out.sums, upcoming(pages + i));
    }
  }

  // How many positions of a segment a query sees; zero or less if the segment lies after it.
  int visible(const Tile& tile, int query, int segment) const {
    const int position = tile.span->start + (tile.first + query) / group_;
    return std::min(kSegmentTokens, position + 1 - segment * kSegmentTokens);
  }

  float* head_of(const Buffer& buffer, const Tile& tile, int query) const {
    const int index = tile.first + query;
    return buffer.row(tile.span_row + index / group_) +
           (tile.kv_head * group_ + index % group_) * size_;
  }

  void gather_queries(const Tile& tile, HeadRow* queries) const {
    for (int i = 0; i < tile.count; i++) {
      const float* from = head_of(*queries_, tile, i);
      for (int dim = 0; dim < size_; dim += kLanes) {
        store(queries[i] + dim, load<Floats>(from + dim) * scale_);
      }
    }
  }

  void finish(const Tile& tile, int query, Normalizer normalizer, const float* sums) const {
    float* to = head_of(*out_, tile, query);
    const float factor = 1 / normalizer.total;
    for (int dim = 0, size = size_; dim < size; dim++) to[dim] = sums[dim] * factor;
  }

  BufferPtr queries_, keys_, values_, out_;
  std::shared_ptr<PageCache> cache_;
  PageCache::Layer layer_;
  int size_, padded_, group_;
  float scale_;
};

}  // namespace

OpPtr attend(BufferPtr queries, BufferPtr keys, BufferPtr values, std::shared_ptr<PageCache> cache,
             int layer, float scale, BufferPtr out) {
  return std::make_shared<Attend>(queries, keys, values, cache, layer, scale, out);
}

}  // namespace STRETTO_NS
