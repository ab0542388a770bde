// The threads that run one operation together. They are the caller's (ggml's, or the module's own).
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <thread>

namespace byheart {

class Team {
 public:
  // Waits for all `threads`. Jobs are then handed out from zero.
  void meet(int threads) {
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

// Uninitialised bytes that start on a cache line.
class Buffer {
 public:
  uint8_t* data() const { return bytes_.get(); }

  // Makes room for `size` bytes. Growing loses the content.
  uint8_t* reserve(size_t size) {
    if (size > size_) {
      bytes_.reset(static_cast<uint8_t*>(::operator new(size, std::align_val_t{64})));
      size_ = size;
    }
    return data();
  }

 private:
  struct Free {
    void operator()(uint8_t* bytes) const { ::operator delete(bytes, std::align_val_t{64}); }
  };
  std::unique_ptr<uint8_t, Free> bytes_;
  size_t size_ = 0;
};

}  // namespace byheart
