// The thread pool. The calling thread leads, and works too.
//
// Each thread starts on its own run of consecutive tasks, so that it reads one stream of memory,
// and then steals from the end of the others'. A job is over when its tasks are, not when every
// thread has reported in, so a thread that has lost its core holds nobody up.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace STRETTO_NS {

class Workers {
 public:
  explicit Workers(int threads);
  ~Workers();

  int size() const { return int(shares_.size()); }

  // Calls body(task, thread) for each task below `tasks`. The body must not throw.
  template <class Body>
  void run(int tasks, const Body& body) {
    if (tasks <= 1 || size() == 1) {
      for (int task = 0; task < tasks; task++) body(task, 0);
      return;
    }
    body_ = &body;
    call_ = [](const void* erased, int task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    };
    lead(tasks);
  }

 private:
  struct alignas(8) Range {
    int32_t begin, end;
  };
  struct alignas(128) Share {
    std::atomic<Range> left{};
  };

  void lead(int tasks);
  void follow(int thread);
  void work(int thread);
  void await_job_after(uint32_t seen);
  void announce();
  void stop();

  alignas(128) std::atomic<uint32_t> job_{0};
  const void* body_ = nullptr;
  void (*call_)(const void*, int, int) = nullptr;
  alignas(128) std::atomic<int> unfinished_{0};
  alignas(128) std::vector<Share> shares_;
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
};

}  // namespace STRETTO_NS
