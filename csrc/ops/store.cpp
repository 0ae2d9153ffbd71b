#include "ops/store.h"

#include "ops/each_row.h"

namespace STRETTO_NS {
namespace {

constexpr int kRowsPerWrite = 2 * kPageTokens;

// A vector for each position, as a layer whose heads have a block of keys and one of values.
class Previous final : public Op {
 public:
  Previous(BufferPtr x, std::shared_ptr<PageCache> cache, int layer, BufferPtr out)
      : x_(x), out_(out), cache_(cache), layer_(cache->layer(layer)) {
    require(layer_.key_size == kCacheBlock && layer_.value_size == kCacheBlock &&
                divide_up(out->width(), 2 * kCacheBlock) == layer_.heads &&
                (!x || x->width() == out->width()),
            "widths differ");
    if (!x) return;
    for (BufferPtr& half : halves_) half = std::make_shared<Buffer>(layer_.heads * kCacheBlock);
    store_.emplace(halves_[0], halves_[1], cache, layer, false);
  }

  void run(const Step& step) override {
    for (const Span& span : step.spans) {
      check_pages(*cache_, span.pages, std::max(span.start - 1, 0), span.end());
    }
    require(x_ ? &x_->row_set() == &step.all : !step.has_branches, "rows differ");
    if (x_) {
      split(step);
      store_->run(step);
    }
    fill_rows(step, *out_, step.all, [&](int row, float* to) { read_before(step, row, to); });
  }

  void accept(const Step& step, std::span<const int> path) override {
    if (store_) store_->accept(step, path);
  }

 private:
  void split(const Step& step) const {
    const int half_width = halves_[0]->width();
    for (int half = 0; half < 2; half++) {
      const int count = std::clamp(x_->width() - half * half_width, 0, half_width);
      fill_rows(step, *halves_[half], step.all, [&](int row, float* to) {
        std::fill(std::copy_n(x_->row(row) + half * half_width, count, to), to + half_width, 0.f);
      });
    }
  }

  // Always after the cache's rounding, so that it does not depend on how steps were cut.
  void read_before(const Step& step, int index, float* to) const {
    const Row& row = step.rows[index];
    const int position = row.position - 1, half_width = layer_.heads * kCacheBlock;
    if (position < 0) return void(std::fill_n(to, out_->width(), 0.f));
    const bool is_stored = row.parent < 0 || !step.rows[row.parent].span->fork;
    alignas(kCacheLine) std::byte scratch[2 * kPageTokens * kCacheBlock * sizeof(float)];
    for (int head = 0; head < layer_.heads; head++) {
      std::byte* sheet = cache_->key_sheet(layer_, row.span->pages[position / kPageTokens], head);
      if (!is_stored) store_->write_kept(step, row.parent, head, sheet = scratch);
      const int slot = position % kPageTokens, column = head * kCacheBlock;
      cache_->keys.read_key(sheet, kCacheBlock, slot, to + column);
      if (half_width + column >= out_->width()) continue;
      cache_->values.read_value(sheet + layer_.key_bytes, kCacheBlock, slot,
                                to + half_width + column);
    }
  }

  BufferPtr x_, out_, halves_[2];
  std::shared_ptr<PageCache> cache_;
  PageCache::Layer layer_;
  std::optional<Store> store_;
};

}  // namespace

void check_pages(const PageCache& cache, const std::vector<int>& pages, int begin, int end) {
  require(size_t(end) <= pages.size() * kPageTokens, "a span has too few pages");
  for (int i = begin / kPageTokens; i * kPageTokens < end; i++) {
    require(pages[i] >= 0 && pages[i] < cache.pages(), "a page is outside the cache");
  }
}

Store::Store(BufferPtr keys, BufferPtr values, std::shared_ptr<PageCache> cache, int layer,
             bool expires)
    : keys_(keys),
      values_(values),
      kept_keys_(keys->width()),
      kept_values_(values->width()),
      cache_(cache),
      layer_(cache->layer(layer)),
      expires_(expires) {
  require(keys->width() == layer_.heads * layer_.key_size &&
              values->width() == layer_.heads * layer_.value_size,
          "widths differ");
}

void Store::run(const Step& step) {
  const RowSet& set = common_rows(*keys_, *values_);
  require(&set == &step.all || (set.parent() == &step.all && set.groups() == 1), "rows differ");
  for (const Span& span : step.spans) {
    check_pages(*cache_, expires_ ? span.window_pages : span.pages, span.start, span.end());
  }
  if (step.has_branches) kept_keys_.copy_from(*keys_), kept_values_.copy_from(*values_);
  const int rows = set.size(), runs = divide_up(rows, kRowsPerWrite);
  step.workers.run(layer_.heads * runs, [&](int task, int) {
    const int head = task / runs, first = task % runs * kRowsPerWrite;
    for (int index = first; index < std::min(rows, first + kRowsPerWrite); index++) {
      const Row& row = step.origin(set, index);
      if (!row.span->fork) write(*keys_, *values_, row, index, head, sheet_of(row, head));
    }
  });
}

void Store::accept(const Step& step, std::span<const int> path) {
  if (!step.rows[path.back()].span->fork) return;
  step.workers.run(layer_.heads, [&](int head, int) {
    for (const int index : path) {
      const Row& row = step.rows[index];
      if (row.span->fork) write_kept(step, index, head, sheet_of(row, head));
    }
  });
}

std::byte* Store::sheet_of(const Row& row, int head) const {
  const std::vector<int>& pages = expires_ ? row.span->window_pages : row.span->pages;
  return cache_->key_sheet(layer_, pages[row.position / kPageTokens], head);
}

void Store::write(const Buffer& keys, const Buffer& values, const Row& row, int index, int head,
                  std::byte* sheet) const {
  const int slot = row.position % kPageTokens;
  cache_->keys.write_key(sheet, layer_.key_size, slot, keys.row(index) + head * layer_.key_size);
  cache_->values.write_value(sheet + layer_.key_bytes, layer_.value_size, slot,
                             values.row(index) + head * layer_.value_size);
}

OpPtr store_rows(BufferPtr keys, BufferPtr values, std::shared_ptr<PageCache> cache, int layer,
                 bool expires) {
  return std::make_shared<Store>(keys, values, cache, layer, expires);
}

OpPtr previous(BufferPtr x, std::shared_ptr<PageCache> cache, int layer, BufferPtr out) {
  return std::make_shared<Previous>(x, cache, layer, out);
}

}  // namespace STRETTO_NS
