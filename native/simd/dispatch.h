// Which kernels this processor can run.
#pragma once

#include <vector>

#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace byheart {

#if defined(__x86_64__)
// Asked directly: on Windows, Clang does not link what __builtin_cpu_supports needs.
struct Processor {
  bool avx2 = false, avx512 = false;

  Processor() {
    auto all = [](unsigned word, unsigned bits) { return (word & bits) == bits; };
    unsigned a, b, c, d, saved;  // `saved` has the registers that the system keeps for a thread
    auto ask = [&](unsigned leaf) { asm("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(leaf), "c"(0)); };
    if (ask(0); a < 7) return;
    if (ask(1); !all(c, 1 << 12 | 7 << 27)) return;  // FMA; XGETBV, AVX and F16C
    asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    ask(7);
    avx2 = all(saved, 0x06) && all(b, 1 << 5);
    avx512 = avx2 && all(saved, 0xe0) && all(b, 3 << 16 | 3u << 30) && all(c, 1 << 11);  // F and DQ, BW and VL; VNNI
  }
};
#endif

// The fastest first.
inline std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#if defined(BYHEART_EMULATE)
  usable.push_back(&avx512_kernels);
#elif defined(__x86_64__)
  static const Processor processor;  // CPUID is slow in a virtual machine
  if (processor.avx512) usable.push_back(&avx512_kernels);
  if (processor.avx2) usable.push_back(&avx2_kernels);
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) usable.push_back(&neon_kernels);
#elif defined(__aarch64__) && defined(__APPLE__)
  usable.push_back(&neon_kernels);
#endif
  usable.push_back(&portable_kernels);
  return usable;
}

}  // namespace byheart
