// Rounds activations to integers.

// Every run has a step of its own, where ggml has one for a whole chunk of a K type.
INLINE Codes round_to_bytes(const float* x, float& step) {
  RunFloats parts[4], top = 1e-30f + RunFloats{};
  UNROLL for (int i = 0; i < 4; i++) top = run_max_abs(top, parts[i] = load<RunFloats>(x + 8 * i));
  top = broadcast_max(top);
  step = top[0] * (1.0f / 127);
  RunFloats inverse = 127 / top;
  __m256i ints[4];
  UNROLL for (int i = 0; i < 4; i++) ints[i] = _mm256_cvtps_epi32((__m256)(parts[i] * inverse));
  __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32(ints[0], ints[1]), _mm256_packs_epi32(ints[2], ints[3]));
  return (Codes)_mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

// Rounds x[count] to 16 bits within +-range, and returns the step.
INLINE float round_to_shorts(const float* x, int count, float range, int16_t* to) {
  typedef int16_t LaneShorts __attribute__((vector_size(LANES * 2)));
  Floats top = splat(1e-30f);
  for (int i = 0; i < count; i += LANES) top = max(top, abs(load<Floats>(x + i)));
  float step = reduce_max(top) / range, inverse = 1 / step;
  for (int i = 0; i < count; i += LANES) {
    store(to + i, __builtin_convertvector(round_to_ints(load<Floats>(x + i) * inverse), LaneShorts));
  }
  return step;
}
