// Writes a step's keys and values into pages. A draft's branches wait until one is accepted.
#pragma once

#include "ops/ops.h"

namespace STRETTO_NS {

class Store final : public Op {
 public:
  Store(BufferPtr keys, BufferPtr values, std::shared_ptr<PageCache> cache, int layer,
        bool expires);

  void run(const Step& step) override;
  void accept(const Step& step, std::span<const int> path) override;

  bool writes(const PageCache& cache, int layer) const {
    return &cache == cache_.get() && cache.layer(layer).offset == layer_.offset;
  }

  // A head of one of the step's rows, into any sheet of keys with its values behind it.
  // Only in a step with branches.
  void write_kept(const Step& step, int row, int head, std::byte* sheet) const {
    const int index = step.index_in(kept_keys_.row_set(), row);
    if (index >= 0) write(kept_keys_, kept_values_, step.rows[row], index, head, sheet);
  }

 private:
  std::byte* sheet_of(const Row& row, int head) const;
  void write(const Buffer& keys, const Buffer& values, const Row& row, int index, int head,
             std::byte* sheet) const;

  BufferPtr keys_, values_;
  Buffer kept_keys_, kept_values_;
  std::shared_ptr<PageCache> cache_;
  PageCache::Layer layer_;
  bool expires_;
};

// The positions from `begin` up to `end` must have pages.
void check_pages(const PageCache& cache, const std::vector<int>& pages, int begin, int end);

}  // namespace STRETTO_NS
