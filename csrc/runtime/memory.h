// Memory straight from the system: zeroed, on huge pages, and committed only when touched.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <thread>

namespace STRETTO_NS {

class Region {
 public:
  Region() = default;
  explicit Region(size_t bytes);

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  // Makes room for `bytes`. Growing discards the contents.
  std::byte* reserve(size_t bytes);

 private:
  std::shared_ptr<void> mapping_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Lays allocations end to end, so that small ones share huge pages and a step's weights form
// one stream. An allocation keeps its region alive.
class Arena {
 public:
  ~Arena();
  std::shared_ptr<std::byte> allocate(size_t bytes);

  // Before any allocation: has a thread commit that much memory, until it is stopped.
  void commit_ahead(size_t bytes);
  size_t stop_committing();  // gives the bytes committed

 private:
  std::shared_ptr<Region> region_;
  size_t used_ = 0, capacity_ = 0, committed_ = 0;
  std::atomic<bool> stopping_ = false;
  std::thread committer_;

  void leave_region();
};

}  // namespace STRETTO_NS
