// A spinning barrier with a job counter, for the threads that run one operation: ggml's, OpenMP's or a WorkerPool's.
#pragma once

#include <atomic>
#include <thread>

namespace byheart {

class Barrier {
 public:
  // Waits for all `threads`. Jobs are then handed out from zero.
  void wait(int threads) {
    unsigned round = round_.load(std::memory_order_acquire);
    if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 == threads) {
      arrived_.store(0, std::memory_order_relaxed);
      next_job_.store(0, std::memory_order_relaxed);
      round_.fetch_add(1, std::memory_order_release);
      return;
    }
    for (int spins = 0; round_.load(std::memory_order_acquire) == round; spins++) {
      if (spins > 4096) std::this_thread::yield();
    }
  }

  int next_job() { return next_job_.fetch_add(1, std::memory_order_relaxed); }

 private:
  alignas(64) std::atomic<int> arrived_{0};
  alignas(64) std::atomic<unsigned> round_{0};
  alignas(64) std::atomic<int> next_job_{0};
};

}  // namespace byheart
