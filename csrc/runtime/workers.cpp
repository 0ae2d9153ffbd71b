#include "runtime/workers.h"

#include "runtime/common.h"

namespace STRETTO_NS {
namespace {

// Long enough to bridge Python's work between two steps; after that an idle pool costs nothing.
constexpr double kSecondsAwake = 0.002;
constexpr int kSpinsBeforeYield = 256;

// Spins briefly, then offers the core to whoever we may be waiting for.
template <class Done>
bool spin_until(const Done& done) {
  for (int spin = 0; spin < kSpinsBeforeYield; spin++) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

Workers::Workers(int threads) : shares_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads; thread++) {
      threads_.emplace_back(&Workers::follow, this, thread);
    }
  } catch (...) {
    stop();
    throw;
  }
}

Workers::~Workers() { stop(); }

void Workers::stop() {
  stopping_ = true;
  announce();
  for (auto& thread : threads_) thread.join();
}

void Workers::announce() {
  job_++;
  if (sleepers_ > 0) {
    std::lock_guard lock(sleep_mutex_);
    wake_.notify_all();
  }
}

void Workers::lead(int tasks) {
  unfinished_.store(tasks, std::memory_order_relaxed);
  const auto start = [&](int64_t thread) { return int32_t(divide_up(thread * tasks, size())); };
  for (int thread = 0; thread < size(); thread++) {
    shares_[thread].left.store({start(thread), start(thread + 1)}, std::memory_order_release);
  }
  announce();
  work(0);
  while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
}

void Workers::follow(int thread) {
  for (uint32_t seen = 0;;) {
    await_job_after(seen);
    seen = job_;
    if (stopping_) return;
    work(thread);
  }
}

// A claimed task keeps its job from ending, so body_ and call_ are safe to read after a claim.
void Workers::work(int thread) {
  int finished = 0;
  for (int offset = 0; offset < size(); offset++) {
    auto& share = shares_[(thread + offset) % size()].left;
    const bool own = offset == 0;
    for (Range left = share.load(std::memory_order_relaxed); left.begin < left.end;) {
      const Range rest{left.begin + own, left.end - !own};
      if (!share.compare_exchange_weak(left, rest, std::memory_order_acquire)) continue;
      call_(body_, own ? left.begin : rest.end, thread);
      finished++;
      left = rest;
    }
  }
  if (finished) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void Workers::await_job_after(uint32_t seen) {
  const auto arrived = [&] { return job_ != seen; };
  if (spin_until(arrived)) return;
  for (const Stopwatch idle; idle.seconds() < kSecondsAwake;) {
    if (spin_until(arrived)) return;
  }
  std::unique_lock lock(sleep_mutex_);
  sleepers_++;
  wake_.wait(lock, arrived);
  sleepers_--;
}

}  // namespace STRETTO_NS
