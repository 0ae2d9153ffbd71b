#include "runtime/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

#include "runtime/common.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace STRETTO_NS {

constexpr size_t kHugePage = size_t{2} << 20, kSmallPage = 4096;

// AddressSanitizer knows nothing of mapped memory, so it is told where each allocation ends.
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kArenaRegion = 0;
static void fence(std::byte* data, size_t used, size_t size) {
  ASAN_UNPOISON_MEMORY_REGION(data, used);
  ASAN_POISON_MEMORY_REGION(data + used, size - used);
}
#else
constexpr size_t kArenaRegion = size_t{512} << 20;
static void fence(std::byte*, size_t, size_t) {}
#endif

Region::Region(size_t bytes) : size_(round_up(bytes, kHugePage)) {
  const size_t mapped = size_ + kHugePage;  // room to align
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  mapping_.reset(start, [mapped](void* address) {
    fence(static_cast<std::byte*>(address), mapped, mapped);
    munmap(address, mapped);
  });
  data_ = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<uintptr_t>(start), kHugePage));
#ifdef MADV_HUGEPAGE
  madvise(data_, size_, MADV_HUGEPAGE);
#endif
  fence(data_, bytes, size_);
}

std::byte* Region::reserve(size_t bytes) {
  if (bytes > size_) *this = Region(bytes);
  fence(data_, bytes, size_);
  return data_;
}

Arena::~Arena() {
  stop_committing();
  leave_region();
}

void Arena::commit_ahead(size_t bytes) {
  require(!region_, "the arena is in use");
  region_ = std::make_shared<Region>(bytes);
  capacity_ = bytes;
  committer_ = std::thread([this] {
    for (; committed_ < capacity_ && !stopping_; committed_ += kSmallPage) {
      region_->data()[committed_] = std::byte{};
    }
  });
}

size_t Arena::stop_committing() {
  stopping_ = true;
  if (committer_.joinable()) committer_.join();
  return committed_;
}

// What was committed ahead and never used goes back to the system.
void Arena::leave_region() {
  const size_t kept = round_up(used_, kHugePage);
  if (committed_ > kept) madvise(region_->data() + kept, region_->size() - kept, MADV_DONTNEED);
  used_ = committed_ = 0;
}

std::shared_ptr<std::byte> Arena::allocate(size_t bytes) {
  stop_committing();
  bytes = round_up(bytes, kCacheLine);
  if (!region_ || used_ + bytes > capacity_) {
    leave_region();
    capacity_ = kArenaRegion;
    region_ = std::make_shared<Region>(std::max(bytes, kArenaRegion));
  }
  used_ += bytes;
  return {region_, region_->data() + used_ - bytes};
}

}  // namespace STRETTO_NS
