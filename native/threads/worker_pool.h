// A pool of threads that stay between operations. A token takes a hundred of those, each shorter than starting a thread.
//
// As in OpenMP, a pool belongs to the thread that calls it and ends with that thread, so callers share nothing.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "threads/barrier.h"

namespace byheart {

class WorkerPool {
 public:
  // These three have the signatures of OpenMP's, so that attention can run on a pool too.
  static void parallel(void (*work)(void*), void* data, unsigned threads, unsigned /* flags */) {
    static thread_local WorkerPool pool;
    threads_ = threads;
    if (threads == 1) return work(data);
    if (pool.size_ != threads) pool.start(threads);
    pool.shared_->post(work, data);
    work(data);
    pool.shared_->barrier.wait(threads);
  }
  static int thread() { return thread_; }
  static int threads() { return threads_; }

  ~WorkerPool() { stop(); }

 private:
  struct Shared {
    void (*work)(void*) = nullptr;  // null stops the workers
    void* data = nullptr;
    std::atomic<unsigned> round{0};
    std::mutex mutex;
    std::condition_variable posted;
    Barrier barrier;

    void post(void (*new_work)(void*), void* new_data) {
      std::lock_guard lock(mutex);
      work = new_work, data = new_data, round++;
      posted.notify_all();
    }

    // Spins for about as long as sampling a token takes, and then sleeps.
    void wait_past(unsigned seen) {
      auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
      for (int spins = 0; round == seen; spins++) {
        if (spins < 16384) continue;
        std::this_thread::yield();
        if (std::chrono::steady_clock::now() < until) continue;
        std::unique_lock lock(mutex);
        posted.wait(lock, [&] { return round != seen; });
      }
    }
  };

  // The threads are detached: Windows destroys a thread's variables under a lock that joining would wait for.
  void start(int threads) {
    stop();
    shared_ = std::make_shared<Shared>();
    for (int thread = 1; thread < threads; thread++) std::thread(run_worker, shared_, thread, threads).detach();
    size_ = threads;
  }

  void stop() {
    if (shared_) shared_->post(nullptr, nullptr);
    shared_.reset(), size_ = 0;
  }

  static void run_worker(std::shared_ptr<Shared> shared, int thread, int threads) {
    thread_ = thread, threads_ = threads;
    for (unsigned seen = 0;; seen++) {
      shared->wait_past(seen);
      if (!shared->work) return;
      shared->work(shared->data);
      shared->barrier.wait(threads);
    }
  }

  static inline thread_local int thread_ = 0, threads_ = 1;
  std::shared_ptr<Shared> shared_;
  unsigned size_ = 0;
};

}  // namespace byheart
