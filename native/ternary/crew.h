// Threads that stay between operations. A token takes a hundred of those, each shorter than starting a thread.
//
// As in OpenMP, a crew belongs to the thread that calls it and ends with that thread, so callers share nothing.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "threads/team.h"

namespace byheart::ternary {

class Crew {
 public:
  // These three have the signatures of OpenMP's, so that attention can run on a crew too.
  static void parallel(void (*work)(void*), void* data, unsigned threads, unsigned /* flags */) {
    static thread_local Crew crew;
    threads_ = threads;
    if (threads == 1) return work(data);
    if (crew.hired_ != threads) crew.hire(threads);
    crew.board_->post(work, data);
    work(data);
    crew.board_->team.meet(threads);
  }
  static int thread() { return thread_; }
  static int threads() { return threads_; }

  ~Crew() { dismiss(); }

 private:
  struct Board {
    void (*work)(void*) = nullptr;  // null dismisses
    void* data = nullptr;
    std::atomic<unsigned> round{0};
    std::mutex mutex;
    std::condition_variable posted;
    Team team;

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
  void hire(int threads) {
    dismiss();
    board_ = std::make_shared<Board>();
    for (int thread = 1; thread < threads; thread++) std::thread(serve, board_, thread, threads).detach();
    hired_ = threads;
  }

  void dismiss() {
    if (board_) board_->post(nullptr, nullptr);
    board_.reset(), hired_ = 0;
  }

  static void serve(std::shared_ptr<Board> board, int thread, int threads) {
    thread_ = thread, threads_ = threads;
    for (unsigned seen = 0;; seen++) {
      board->wait_past(seen);
      if (!board->work) return;
      board->work(board->data);
      board->team.meet(threads);
    }
  }

  static inline thread_local int thread_ = 0, threads_ = 1;
  std::shared_ptr<Board> board_;
  unsigned hired_ = 0;
};

}  // namespace byheart::ternary
