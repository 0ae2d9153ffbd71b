#include "attention/cache.h"

namespace STRETTO_NS {

int PageCache::add_layer(int heads, int key_size, int value_size) {
  require(pages_ == 0, "the pages are already allocated");
  require(heads > 0 && std::min(key_size, value_size) > 0 &&
              std::max(key_size, value_size) <= kLargestHead,
          "unsupported head size");
  const size_t key_bytes = keys.sheet_bytes(key_size);
  skew_ = key_bytes + values.sheet_bytes(value_size);
  layers_.push_back({heads, key_size, value_size, used_bytes_, key_bytes, skew_});
  used_bytes_ += heads * skew_;
  return int(layers_.size()) - 1;
}

void PageCache::allocate(int pages) {
  require(pages >= 0, "the number of pages is negative");
  memory_ = Region(pages * page_bytes());
  adopt(memory_.data(), pages);
}

void PageCache::adopt(std::byte* memory, int pages) { data_ = memory, pages_ = pages; }

void PageCache::copy(Workers& workers, int from, int to) {
  require(std::min(from, to) >= 0 && std::max(from, to) < pages_, "a page is outside the cache");
  if (from == to) return;
  workers.run(int(layers_.size()), [&](int index, int) {
    const Layer& layer = layers_[index];
    std::memcpy(key_sheet(layer, to, 0), key_sheet(layer, from, 0), layer.heads * layer.head_bytes);
  });
}

}  // namespace STRETTO_NS
