#include "runtime/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/common.h"

namespace STRETTO_NS {

File::File(int descriptor) : descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
  require(descriptor_ >= 0, "cannot keep the file open");
  version_ = version();
}

File::~File() { close(descriptor_); }

bool File::read(size_t offset, size_t bytes, std::byte* to) const {
  while (bytes) {
    const ssize_t got = pread(descriptor_, to, bytes, off_t(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    offset += got, to += got, bytes -= got;
  }
  return true;
}

void File::prefetch([[maybe_unused]] size_t offset, [[maybe_unused]] size_t bytes) const {
#ifdef POSIX_FADV_WILLNEED
  constexpr size_t kPiece = 128 << 10;  // Linux may ignore what lies beyond its usual read-ahead
  for (size_t done = 0; done < bytes; done += kPiece) {
    posix_fadvise(descriptor_, off_t(offset + done), off_t(std::min(kPiece, bytes - done)),
                  POSIX_FADV_WILLNEED);
  }
#endif
}

std::pair<int64_t, int64_t> File::version() const {
  struct stat status{};
  fstat(descriptor_, &status);
#ifdef __APPLE__
  const timespec& written = status.st_mtimespec;
#else
  const timespec& written = status.st_mtim;
#endif
  return {status.st_size, int64_t(written.tv_sec) * 1'000'000'000 + written.tv_nsec};
}

}  // namespace STRETTO_NS
