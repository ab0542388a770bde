// The operations that simd.h lists, for AVX-512 with VNNI.
#pragma once

#define HAS_DOT4
INLINE Floats max(Floats a, Floats b) { return (Floats)_mm512_max_ps((__m512)a, (__m512)b); }
INLINE Floats min(Floats a, Floats b) { return (Floats)_mm512_min_ps((__m512)a, (__m512)b); }
INLINE Ints dot4(Ints sum, Ints u8, Ints s8) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)u8, (__m512i)s8);
}
INLINE Ints add_pairs(Ints sum, Ints a, Ints b) {
  return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}
INLINE Ints multiply_pairs(Ints a, Ints b) { return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
INLINE Ints load_shorts(const int8_t* from) { return (Ints)_mm512_cvtepi8_epi16(load<__m256i>(from)); }
INLINE Ints scale_shorts(Ints a, Ints b) { return (Ints)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b); }
#ifdef BYHEART_EMULATE
#include "emulated_avx512.h"  // from the tests: what SIMDe lacks
#endif
INLINE Floats load_halves(const void* from) { return (Floats)_mm512_cvtph_ps(load<__m256i>(from)); }
INLINE Ints load_bytes(const void* from) { return (Ints)_mm512_cvtepu8_epi32(load<__m128i>(from)); }
INLINE Ints round_to_ints(Floats x) { return (Ints)_mm512_cvtps_epi32((__m512)x); }
template <bool Signed>
INLINE void store_bytes(uint8_t* to, const Ints* x) {
  store(to, _mm512_cvtepi32_epi8((__m512i)x[0]));
  store(to + 16, _mm512_cvtepi32_epi8((__m512i)x[1]));
}
