// The few vector operations that the kernels need, for the instruction set named by BYHEART_<SET>.
//
// Everything here has internal linkage. The kernels are compiled once for each set, and a function that the
// linker could share between two of those builds might bring AVX-512 onto a processor without it.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(BYHEART_EMULATE)
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#undef _mm512_madd_epi16  // SIMDe 0.7 gives it four arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#elif defined(BYHEART_AVX512) || defined(BYHEART_AVX2)
#include <immintrin.h>
#elif defined(BYHEART_NEON)
#include <arm_neon.h>
#endif

#define ALWAYS __attribute__((always_inline))
#define INLINE inline ALWAYS
#define UNROLL _Pragma("GCC unroll 16")

namespace {

#if defined(BYHEART_AVX512)
constexpr int WIDTH = 64;
#elif defined(BYHEART_AVX2)
constexpr int WIDTH = 32;
#else
constexpr int WIDTH = 16;
#endif
constexpr int LANES = WIDTH / 4;

typedef float Floats __attribute__((vector_size(WIDTH)));
typedef int32_t Ints __attribute__((vector_size(WIDTH)));
typedef uint32_t Words __attribute__((vector_size(WIDTH)));
typedef int16_t Shorts __attribute__((vector_size(WIDTH)));
typedef uint16_t Ushorts __attribute__((vector_size(WIDTH)));

template <class Vector>
INLINE Vector load(const void* from) {
  Vector value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class Vector>
INLINE void store(void* to, Vector value) {
  memcpy(to, &value, sizeof value);
}

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE Floats splat(float x) { return x - Floats{}; }
INLINE Ints splat4(const void* four_bytes) { return load<int32_t>(four_bytes) + Ints{}; }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Floats abs(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }

// Keeps a running sum in its register. Left alone, GCC regroups unrolled sums and spills them.
template <class Vector>
INLINE void pin([[maybe_unused]] Vector& x) {
#if (defined(BYHEART_AVX512) || defined(BYHEART_AVX2)) && !defined(BYHEART_EMULATE)
  asm("" : "+v"(x));
#endif
}

// What each set supplies:
//   max, min      lane by lane
//   load_halves   LANES float16 values
//   load_bytes    LANES unsigned bytes
//   round_to_ints to the nearest
//   store_bytes   narrows 32 integers that fit a byte, signed or not
//   dot4          adds to each 32-bit lane the products of four unsigned bytes with four signed ones, or
//   dot2          (where there is no such instruction) gives two of those products in each 16-bit lane
#if defined(BYHEART_AVX512)
#include "simd/avx512.h"
#elif defined(BYHEART_AVX2)
#include "simd/avx2.h"
#elif defined(BYHEART_NEON)
#include "simd/neon.h"
#else
#include "simd/portable.h"
#endif

#if !defined(BYHEART_AVX512) && !defined(BYHEART_AVX2)
typedef uint8_t LaneBytes __attribute__((vector_size(LANES)));
INLINE Ints load_bytes(const void* from) { return __builtin_convertvector(load<LaneBytes>(from), Ints); }
#endif

// Reduces a vector to one number, halving its width until four lanes are left.
template <class Join>
INLINE float reduce(Floats x, Join join) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[LANES / 4];
  memcpy(parts, &x, sizeof x);
  UNROLL for (int step = LANES / 8; step; step /= 2) {
    UNROLL for (int i = 0; i < step; i++) parts[i] = join(parts[i], parts[i + step]);
  }
  Four y = join(parts[0], Four{parts[0][2], parts[0][3], parts[0][2], parts[0][3]});
  return join(y[0], y[1]);
}

INLINE float reduce_max(Floats x) {
  return reduce(x, [](auto a, auto b) { return a > b ? a : b; });
}

INLINE float reduce_sum(Floats x) {
  return reduce(x, [](auto a, auto b) { return a + b; });
}

// 2^x for x <= 0, with a relative error of 1e-4.
INLINE Floats fast_exp2(Floats x) {
  x = max(x, splat(-80));
#ifdef BYHEART_AVX512
  Floats f = (Floats)_mm512_reduce_ps((__m512)x, 9);  // x - floor(x)
  return (Floats)_mm512_scalef_ps((__m512)(((0.07706704f * f + 0.22764499f) * f + 0.69511679f) * f + 1.0f), (__m512)x);
#else
  Floats shifted = x + 0x1.8p23f;  // its low bits now hold x, rounded
  Floats f = x - (shifted - 0x1.8p23f);
  Floats near_one = ((0.05500893f * f + 0.24221096f) * f + 0.69328293f) * f + 1.0f;
  return (Floats)((Words)near_one + ((Words)shifted << 23));
#endif
}

// The larger of `top`, which is not negative, and the magnitude of `x`.
INLINE Floats max_abs(Floats top, Floats x) {
#ifdef BYHEART_AVX512
  return (Floats)_mm512_range_ps((__m512)top, (__m512)x, 11);
#else
  return max(top, abs(x));
#endif
}

}  // namespace
