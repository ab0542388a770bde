// Shares the kernels' work among threads. Any number of threads may call one Operations at once.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string>

#include "ternary/matrix.h"
#include "threads/worker_pool.h"

namespace byheart::ternary {

class Operations {
 public:
  // `kernels` must be one of the instruction sets that dispatch.h finds usable.
  Operations(const std::string& kernels, int threads) : kernels_(named(kernels)), threads_(threads) {
    if (threads < 1) throw std::invalid_argument("operations need a thread");
  }

  // Adds the matmul's result to outputs[token][row].
  void multiply(const Matrix& matrix, const Inputs& inputs, float* outputs) const {
    size_t floats = plane_bytes(inputs.columns), quantised_size = inputs.tokens * quantised_bytes(inputs.columns);
    uint8_t* quantised = scratch(quantised_size + threads_ * floats * sizeof(float));
    parallel_for(inputs.tokens, 4, inputs.columns * 64.0, [&](int first, int end) {
      float* own = reinterpret_cast<float*>(quantised + quantised_size) + WorkerPool::thread() * floats;
      for (int token = first; token < end; token++) kernels_.quantise(inputs, token, own, quantised);
    });
    parallel_for(matrix.panels.size(), 1, double(PANEL_ROWS) * inputs.columns * inputs.tokens, [&](int first, int end) {
      for (int i = first; i < end; i++) {
        kernels_.matmul(matrix.panels[i], quantised, inputs.tokens, inputs.columns, outputs, matrix.rows);
      }
    });
  }

  // For each token: f = features / (|features| + 1e-6), output = W f, and W -= rate (output - f) f'.
  void update(Update update) const {
    auto* normalised = reinterpret_cast<float*>(scratch(sizeof(float) * update.tokens * update.size));
    for (size_t token = 0; token < size_t(update.tokens); token++) {
      const float* from = update.features + token * update.size;
      double squares = 0;
      for (int i = 0; i < update.size; i++) squares += double(from[i]) * from[i];
      float factor = 1 / (std::sqrt(squares) + 1e-6);
      for (int i = 0; i < update.size; i++) normalised[token * update.size + i] = from[i] * factor;
    }
    update.features = normalised;
    parallel_for(update.size, 16, 16.0 * update.size * update.tokens,
                 [&](int first, int end) { kernels_.update(update, first, end); });
  }

  void score(const Scoring& s) const {
    parallel_for(s.rows, 16, 8.0 * s.columns * s.tokens, [&](int first, int end) { kernels_.score(s, first, end); });
  }

 private:
  static constexpr int JOBS_PER_THREAD = 4;      // enough for the threads to finish together
  static constexpr double MIN_PARALLEL_COST = 2e5;  // less work is done before another thread has heard of it

  static const Kernels& named(const std::string& name) {
#if defined(__x86_64__)
    if (name == "avx512") return avx512_kernels;
#ifndef BYHEART_EMULATE
    if (name == "avx2") return avx2_kernels;
#endif
#elif defined(__aarch64__)
    if (name == "neon") return neon_kernels;
#endif
    if (name == "portable") return portable_kernels;
    throw std::invalid_argument("there are no kernels named " + name);
  }

  static uint8_t* scratch(size_t size) {
    static thread_local Buffer buffer;
    return buffer.reserve(size);
  }

  // Calls work(first, end) on ranges that cover `count` items and start at multiples of `step`. The `cost` of an
  // item is in ternary weights multiplied.
  template <class Work>
  void parallel_for(int count, int step, double cost, Work work) const {
    int each = padded(padded(count, JOBS_PER_THREAD * threads_) / (JOBS_PER_THREAD * threads_), step);
    std::atomic<int> next{0};
    auto take = [&] {
      for (int first; (first = next.fetch_add(each)) < count;) work(first, std::min(first + each, count));
    };
    bool alone = each >= count || count * cost < MIN_PARALLEL_COST;
    WorkerPool::parallel([](void* data) { (*static_cast<decltype(take)*>(data))(); }, &take, alone ? 1 : threads_, 0);
  }

  const Kernels& kernels_;
  const int threads_;
};

}  // namespace byheart::ternary
