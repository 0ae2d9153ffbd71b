// The memory behind the page pool. A page holds kPageTokens positions of all its layers, in one
// piece, so it is committed when first used and copied with one call.
#pragma once

#include <vector>

#include "attention/kernels.h"
#include "runtime/memory.h"
#include "runtime/workers.h"

namespace STRETTO_NS {

class PageCache {
 public:
  struct Layer {
    int heads, key_size, value_size;
    size_t offset, key_bytes, head_bytes;
  };

  PageCache(std::string_view key_format, std::string_view value_format)
      : keys(cache_kernels(key_format)), values(cache_kernels(value_format)) {}

  const CacheKernels &keys, &values;

  // Layers are declared first, and then the pages are allocated.
  int add_layer(int heads, int key_size, int value_size);
  void allocate(int pages);
  void adopt(std::byte* memory, int pages);  // instead; the caller keeps it alive
  void copy(Workers& workers, int from, int to);

  int pages() const { return pages_; }
  std::byte* data() const { return data_; }
  size_t page_bytes() const { return used_bytes_ + skew_; }
  const Layer& layer(int index) const { return layers_.at(index); }

  std::byte* key_sheet(const Layer& layer, int page, int head) const {
    return data_ + page * page_bytes() + layer.offset + head * layer.head_bytes;
  }
  std::byte* value_sheet(const Layer& layer, int page, int head) const {
    return key_sheet(layer, page, head) + layer.key_bytes;
  }

 private:
  std::vector<Layer> layers_;
  size_t used_bytes_ = 0;
  size_t skew_ = 0;  // or one head's sheets in successive pages would fight for a few cache sets
  int pages_ = 0;
  Region memory_;
  std::byte* data_ = nullptr;
};

}  // namespace STRETTO_NS
