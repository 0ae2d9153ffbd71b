// A model's file, for weights that stay in it. It is read and not mapped, so that a disk's error
// ends a request and not the process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace STRETTO_NS {

class File {
 public:
  explicit File(int descriptor);  // which it duplicates
  File(const File&) = delete;
  ~File();

  bool read(size_t offset, size_t bytes, std::byte* to) const;
  void prefetch(size_t offset, size_t bytes) const;
  bool is_unchanged() const { return version() == version_; }

 private:
  std::pair<int64_t, int64_t> version() const;

  int descriptor_;
  std::pair<int64_t, int64_t> version_;
};

}  // namespace STRETTO_NS
