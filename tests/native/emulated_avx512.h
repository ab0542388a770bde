// The AVX-512 operations that SIMDe 0.7.4 lacks, lane by lane. simd.h includes this when emulating.
#pragma once

#undef _mm512_cvtph_ps
INLINE __m512 _mm512_cvtph_ps(__m256i halves) {
  __m256 floats[2];
  for (int i = 0; i < 2; i++) floats[i] = _mm256_cvtph_ps(load<__m128i>((const char*)&halves + 16 * i));
  return load<__m512>(floats);
}

typedef uint8_t SixteenBytes __attribute__((vector_size(16)));

#undef _mm512_cvtepu8_epi32
INLINE __m512i _mm512_cvtepu8_epi32(__m128i bytes) { return (__m512i) __builtin_convertvector((SixteenBytes)bytes, Ints); }

#undef _mm512_cvtepi32_epi8
INLINE __m128i _mm512_cvtepi32_epi8(__m512i ints) { return (__m128i) __builtin_convertvector((Ints)ints, SixteenBytes); }

// Only with rounding down, and no bits of the fraction kept.
#undef _mm512_reduce_ps
INLINE __m512 _mm512_reduce_ps(__m512 floats, int) {
  Floats x = (Floats)floats;
  for (int i = 0; i < 16; i++) x[i] -= __builtin_floorf(x[i]);
  return (__m512)x;
}

// Ties go to even, and what does not fit becomes the least integer.
#undef _mm512_cvtps_epi32
INLINE __m512i _mm512_cvtps_epi32(__m512 floats) {
  Ints ints;
  for (int i = 0; i < 16; i++) {
    float x = __builtin_rintf(((Floats)floats)[i]);
    ints[i] = x >= -0x1p31f && x < 0x1p31f ? int32_t(x) : INT32_MIN;
  }
  return (__m512i)ints;
}
