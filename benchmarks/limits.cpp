// What this machine can do at best, with the vectors that the kernels use. limits.py compiles and runs it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "simd/simd.h"

namespace {

constexpr size_t BYTES = size_t(512) << 20;  // for each thread, far more than any cache holds
constexpr int SUMS = 12;                     // independent ones, to keep every multiplier busy
constexpr long ROUNDS = 20'000'000;

// The best of several tries, in `units` a second over all threads.
template <class Work>
double rate(int threads, double units, Work work) {
  double best = 0;
  for (int attempt = 0; attempt < 7; attempt++) {
    auto started = std::chrono::steady_clock::now();
    std::vector<std::thread> workers;
    for (int thread = 0; thread < threads; thread++) workers.emplace_back(work, thread);
    for (std::thread& worker : workers) worker.join();
    best = std::max(best, threads * units / std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
  }
  return best;
}

template <class Step>
void multiply(Step step) {
  Ints sums[SUMS] = {}, a = 3 + Ints{}, b = 5 + Ints{};
  for (long round = 0; round < ROUNDS; round++) {
    UNROLL for (int i = 0; i < SUMS; i++) {
      asm volatile("" : "+v"(a), "+v"(b));
      Ints sum = step(sums[i], a, b);
      asm volatile("" : "+v"(sum));
      sums[i] = sum;
    }
  }
}

}  // namespace

int main(int, char** arguments) {
  int threads = atoi(arguments[1]);
  std::vector<char> memory(BYTES * threads, 1);
  double bandwidth = rate(threads, BYTES, [&](int thread) {
    Ints sum = {};
    for (const char *at = &memory[BYTES * thread], *end = at + BYTES; at < end; at += 64) {
      __builtin_prefetch(at + 3072);
      sum += load<Ints>(at);
    }
    asm volatile("" : "+v"(sum));
  });
  double vectors = double(ROUNDS) * SUMS;
  double shorts = rate(threads, vectors * WIDTH / 2, [](int) { multiply([](Ints s, Ints a, Ints b) { return add_pairs(s, a, b); }); });
  double bytes = rate(threads, vectors * WIDTH, [](int) {
#ifdef HAS_DOT4
    multiply([](Ints s, Ints a, Ints b) { return dot4(s, a, b); });
#else
    multiply([](Ints s, Ints a, Ints b) { return (Ints)((Ushorts)s + dot2(a, b)); });
#endif
  });
  printf("%g %g %g\n", bandwidth, shorts, bytes);
}
