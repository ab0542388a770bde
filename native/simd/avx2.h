// The operations that simd.h lists, for AVX2.
#pragma once

INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Ushorts dot2(Ints u8, Ints s8) { return (Ushorts)_mm256_maddubs_epi16((__m256i)u8, (__m256i)s8); }
INLINE Ints multiply_pairs(Ints a, Ints b) { return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
INLINE Ints add_pairs(Ints sum, Ints a, Ints b) { return sum + multiply_pairs(a, b); }
INLINE Ints load_shorts(const int8_t* from) { return (Ints)_mm256_cvtepi8_epi16(load<__m128i>(from)); }
INLINE Ints scale_shorts(Ints a, Ints b) { return (Ints)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b); }
INLINE Floats load_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
INLINE Ints load_bytes(const void* from) {
  return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from));
}
INLINE Ints round_to_ints(Floats x) { return (Ints)_mm256_cvtps_epi32(x); }
template <bool Signed>
INLINE void store_bytes(uint8_t* to, const Ints* x) {
  __m256i low = _mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]);
  __m256i high = _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]);
  __m256i mixed = Signed ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
  store(to, _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}
