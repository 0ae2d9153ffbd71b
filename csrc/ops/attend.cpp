// Attention over pages. It reads the step's own keys and values back from there, so that a token
// sees its neighbours after the cache's rounding whether or not they share its step.
#include "attention/softmax.h"
#include "ops/store.h"

namespace STRETTO_NS {
namespace {

// With fewer tiles than this for each thread, a task is one segment of a tile.
constexpr int kTilesPerThread = 32;

Range segment_range(int segment) {
  return {segment * kSegmentTokens, (segment + 1) * kSegmentTokens};
}

// Queries of one span that share a KV head. They are numbered row by row, then head by head.
struct Tile {
  const Span* span;
  int span_row, span_position;  // of the span's first row of queries
  int last_row;                 // of the span, among all rows of the step
  int kv_head, first, count;
  bool alone;      // no other tile reads its pages
  Range seen;      // by any of the queries
  int first_task;  // when tiles are split

  int first_segment() const { return seen.begin / kSegmentTokens; }
  int segments() const { return divide_up(seen.end, kSegmentTokens) - first_segment(); }
};

// The attention of a tile's queries over some of its segments.
struct alignas(kCacheLine) TileResult {
  HeadRow sums[kTileQueries];
  Normalizer normalizers[kTileQueries];
};

class Attend final : public Op {
 public:
  Attend(BufferPtr queries, std::shared_ptr<Store> writer, std::shared_ptr<PageCache> cache,
         int layer, Sight sight, float scale, Values sinks, BufferPtr out)
      : queries_(queries),
        out_(out),
        writer_(writer),
        cache_(cache),
        layer_(cache->layer(layer)),
        padded_(round_up(layer_.value_size, kCacheBlock)),
        group_(queries->width() / (layer_.heads * layer_.key_size)),
        sight_(sight),
        scale_(scale),
        sinks_(std::move(sinks)) {
    const auto fits = [&](const BufferPtr& x, int size) {
      return x && x->width() == layer_.heads * size;
    };
    require(fits(queries, group_ * layer_.key_size) && fits(out, group_ * layer_.value_size) &&
                (sinks_.empty() || int(sinks_.size()) == layer_.heads * group_) &&
                sight.window >= 0 && sight.first >= 0 && sight.end >= 0,
            "widths differ");
  }

  void run(const Step& step) override {
    count_queries(step);
    check(step);
    out_->resize(queries_->row_set());
    if (step.has_branches) step.branch_scratch.reserve(step.workers.size() * copy_bytes());
    const std::vector<Tile> tiles = cut_tiles(step);
    if (tiles.empty()) return;
    const int count = int(tiles.size()),
              segments = tiles.back().first_task + tiles.back().segments();
    if (segments > count && count < kTilesPerThread * step.workers.size()) {
      run_split(step, tiles, segments);
    } else {
      step.workers.run(count, [&](int index, int thread) {
        run_whole(step, thread, tiles[index], tiles[std::min(index + 1, count - 1)]);
      });
    }
  }

 private:
  bool expires() const { return sight_.window && sight_.causal; }

  // Resident pages are read as though they were the whole sequence, since keys hold their
  // positions. So what a query sees is counted without the positions that are left out.
  const std::vector<int>& pages_of(const Span& span) const {
    return expires() ? span.window_pages : span.unseen ? span.resident_pages : span.pages;
  }
  int unseen(const Span& span) const { return expires() ? 0 : span.unseen; }

  size_t copy_bytes() const { return kSegmentTokens / kPageTokens * layer_.head_bytes; }

  Range seen_from(const Span& span, int position) const {
    if (sight_.end) return {0, sight_.end};
    Range seen{0, sight_.causal ? position + 1 : span.end()};
    if (sight_.has_sights && span.given.sights) {
      seen = load<Range>(span.given.sights + 2 * (position - span.start));
    }
    const int reach = sight_.window ? std::min(sight_.window, seen.end) : seen.end;
    const Range window{position + 1 - reach, sight_.causal ? seen.end : position + reach};
    return window.within(seen).from(unseen(span)).within({sight_.first, seen.end});
  }

  Range seen_by(const Tile& tile, int query) const {
    return seen_from(*tile.span, tile.span_position + (tile.first + query) / group_);
  }

  // A span's queries are its last rows.
  void count_queries(const Step& step) {
    counts_.clear();
    int end = 0, total = 0;
    for (const Span& span : step.spans) {
      end += span.size();
      int count = 0;
      while (count < span.size() && step.index_in(queries_->row_set(), end - 1 - count) >= 0) {
        count++;
      }
      total += counts_.emplace_back(count);
    }
    require(total == queries_->rows(), "rows differ");
  }

  int queries_of(const Step& step, const Span& span) const {
    return counts_[&span - step.spans.data()];
  }

  void check(const Step& step) const {
    require(writer_ || !step.has_branches, "a branch needs the op that stores");
    for (const Span& span : step.spans) {
      const int first = span.end() - queries_of(step, span);
      if (first == span.end()) continue;
      const Range seen = seen_from(span, first);
      require(!seen.empty(), "a query has nothing to see");
      check_pages(*cache_, pages_of(span), seen.begin, seen_from(span, span.end() - 1).end);
    }
  }

  // A branch reads private copies of the pages that it writes in, with its own path in them. So
  // it sees each key at its true position, and gets the bits that it would get alone.
  void use_private_sheets(const Step& step, const Tile& tile, int first_page, int pages,
                          std::byte** sheets, std::byte* copies) const {
    for (int row = tile.last_row; row >= 0 && step.rows[row].span->fork;
         row = step.rows[row].parent) {
      const int i = (step.rows[row].position - unseen(*tile.span)) / kPageTokens - first_page;
      if (i < 0 || i >= pages) continue;
      if (std::byte* copy = copies + i * layer_.head_bytes; sheets[i] != copy) {
        sheets[i] = static_cast<std::byte*>(std::memcpy(copy, sheets[i], layer_.head_bytes));
        sheets[pages + i] = copy + layer_.key_bytes;
      }
      writer_->write_kept(step, row, tile.kv_head, sheets[i]);
    }
  }

  // Head by head, so that a thread reads the keys that it has just written.
  std::vector<Tile> cut_tiles(const Step& step) const {
    std::vector<Tile> tiles;
    int tasks = 0;
    for (int head = 0; head < layer_.heads; head++) {
      int row = 0, last_row = -1;
      for (const Span& span : step.spans) {
        last_row += span.size();
        const int rows = queries_of(step, span);
        const Tiling tiling(rows * group_, kTileQueries);
        for (int i = 0; i < tiling.tiles; i++) {
          Tile tile{&span,
                    row,
                    span.end() - rows,
                    last_row,
                    head,
                    tiling.first(i),
                    tiling.size(i),
                    tiling.tiles == 1 && !step.has_branches,
                    {},
                    tasks};
          tile.seen = {seen_by(tile, 0).begin, seen_by(tile, tile.count - 1).end};
          tiles.push_back(tile);
          tasks += tile.segments();
        }
        row += rows;
      }
    }
    return tiles;
  }

  void run_whole(const Step& step, int thread, const Tile& tile, const Tile& next) const {
    alignas(kCacheLine) HeadRow queries[kTileQueries];
    gather_queries(tile, queries);
    TileResult running, later;
    attend_segment(step, thread, tile, tile.first_segment(), queries, running, next);
    for (int part = 1; part < tile.segments(); part++) {
      attend_segment(step, thread, tile, tile.first_segment() + part, queries, later, next);
      for (int i = 0; i < tile.count; i++) {
        if (later.normalizers[i].total == 0) continue;
        merge(running.normalizers[i], running.sums[i], later.normalizers[i], later.sums[i],
              layer_.value_size);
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

    step.workers.run(tasks, [&](int task, int thread) {
      const auto next = std::ranges::upper_bound(tiles, task, {}, &Tile::first_task);
      const Tile& tile = next[-1];
      alignas(kCacheLine) HeadRow queries[kTileQueries];
      gather_queries(tile, queries);
      TileResult part;
      attend_segment(step, thread, tile, tile.first_segment() + task - tile.first_task, queries,
                     part, next == tiles.end() ? tile : *next);
      for (int i = 0; i < tile.count; i++) {
        store(std::copy_n(part.sums[i], padded_, result(task, i)), part.normalizers[i]);
      }
    });

    step.workers.run(int(tiles.size()), [&](int index, int) {
      const Tile& tile = tiles[index];
      for (int i = 0; i < tile.count; i++) {
        float* sums = result(tile.first_task, i);
        auto running = load<Normalizer>(sums + padded_);
        for (int part = 1; part < tile.segments(); part++) {
          const float* later = result(tile.first_task + part, i);
          const auto normalizer = load<Normalizer>(later + padded_);
          if (normalizer.total != 0) merge(running, sums, normalizer, later, layer_.value_size);
        }
        finish(tile, i, running, sums);
      }
    });
  }

  // `next` is the tile that this thread is likely to take next, and serves only for prefetching.
  void attend_segment(const Step& step, int thread, const Tile& tile, int segment,
                      const HeadRow* queries, TileResult& out, const Tile& next) const {
    const Range whole = segment_range(segment), seen = tile.seen.within(whole);
    const int first_page = seen.begin / kPageTokens, origin = first_page * kPageTokens;
    const int length = seen.end - origin, pages = divide_up(length, kPageTokens);
    const int* page_ids = &pages_of(*tile.span)[first_page];

    // The sheets in the order of reading: keys, values, and the keys that come after.
    std::byte* sheets[2 * kSegmentTokens / kPageTokens + 1];
    for (int i = 0; i < pages; i++) {
      sheets[i] = cache_->key_sheet(layer_, page_ids[i], tile.kv_head);
      sheets[pages + i] = cache_->value_sheet(layer_, page_ids[i], tile.kv_head);
    }
    sheets[2 * pages] =
        whole.end < tile.seen.end
            ? cache_->key_sheet(layer_, page_ids[pages], tile.kv_head)
            : cache_->key_sheet(layer_, pages_of(*next.span)[next.seen.begin / kPageTokens],
                                next.kv_head);
    if (tile.span->fork) {
      use_private_sheets(step, tile, first_page, pages, sheets,
                         step.branch_scratch.data() + thread * copy_bytes());
    }
    const auto upcoming = [&](int sheet) { return Upcoming{sheets[sheet + 1], tile.alone}; };

    alignas(kCacheLine) Scores scores[kTileQueries];
    for (int i = 0; i < pages; i++) {
      cache_->keys.score(sheets[i], layer_.key_size, queries, tile.count, scores, i * kPageTokens,
                         upcoming(i));
    }
    if (!expires()) add_stress(tile, first_page, pages, scores);
    for (int i = 0; i < tile.count; i++) {
      out.normalizers[i] =
          weigh_scores(scores[i], seen_by(tile, i).within(whole).from(origin), length);
      std::fill_n(out.sums[i], padded_, 0.f);
    }
    for (int i = 0; i < pages; i++) {
      const int first = i * kPageTokens;
      cache_->values.weigh(sheets[pages + i], layer_.value_size, scores, tile.count, first,
                           std::min(kPageTokens, length - first), out.sums, upcoming(pages + i));
    }
  }

  static void add_stress(const Tile& tile, int first_page, int pages, Scores* scores) {
    for (const int page : tile.span->stressed) {
      if (page < first_page || page >= first_page + pages) continue;
      for (int i = 0; i < tile.count; i++) {
        const std::span own(scores[i] + (page - first_page) * kPageTokens, kPageTokens);
        for (float& score : own) score += tile.span->stress;
      }
    }
  }

  int head_of(const Tile& tile, int query) const {
    return tile.kv_head * group_ + (tile.first + query) % group_;
  }
  int row_of(const Tile& tile, int query) const {
    return tile.span_row + (tile.first + query) / group_;
  }

  void gather_queries(const Tile& tile, HeadRow* queries) const {
    for (int i = 0, size = layer_.key_size; i < tile.count; i++) {
      const float* from = queries_->row(row_of(tile, i)) + head_of(tile, i) * size;
      for (int dim = 0; dim < size; dim += kLanes) {
        store(queries[i] + dim, load<Floats>(from + dim) * scale_);
      }
    }
  }

  void finish(const Tile& tile, int query, Normalizer normalizer, const float* sums) const {
    const int head = head_of(tile, query), size = layer_.value_size;
    float* to = out_->row(row_of(tile, query)) + head * size;
    if (!sinks_.empty()) normalizer.total += exp(splat(sinks_[head] - normalizer.peak))[0];
    const float factor = 1 / normalizer.total;
    for (int dim = 0; dim < size; dim++) to[dim] = sums[dim] * factor;
  }

  BufferPtr queries_, out_;
  std::shared_ptr<Store> writer_;
  std::shared_ptr<PageCache> cache_;
  PageCache::Layer layer_;
  int padded_, group_;
  Sight sight_;
  float scale_;
  Values sinks_;
  std::vector<int> counts_;  // of each span's queries
};

}  // namespace

OpPtr attend(BufferPtr queries, OpPtr store, std::shared_ptr<PageCache> cache, int layer,
             Sight sight, float scale, Values sinks, BufferPtr out) {
  const auto writer = std::dynamic_pointer_cast<Store>(store);
  require(!store || (writer && writer->writes(*cache, layer)), "that op does not store this layer");
  return std::make_shared<Attend>(queries, writer, cache, layer, sight, scale, std::move(sinks),
                                  out);
}

}  // namespace STRETTO_NS
