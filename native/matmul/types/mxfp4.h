// MXFP4: a byte of exponent, then 32 floats of 4 bits.
struct MXFP4 : WeightType {
  static constexpr int TYPE = ggml::MXFP4, BLOCK_COLUMNS = 32, BLOCK_BYTES = 17, ZERO = 12;
  static constexpr uint8_t LEVELS[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};  // doubled, plus ZERO

  static INLINE Codes codes(const uint8_t* chunk, int run) {
    return look_up(twice(LEVELS), nibbles(chunk + run * BLOCK_BYTES + 1));
  }

  // 2^(exponent - 128). The two that would be denormal count as zero.
  static INLINE Scales scales(const uint8_t* chunk, int runs) {
    RunInts exponents = {};
    UNROLL for (int i = 0; i < RUNS; i++) exponents[i] = i < runs ? chunk[i * BLOCK_BYTES] : 0;
    return {{(RunFloats)((RunWords)((exponents - 1) & (exponents > 0)) << 23)}, RunFloats{}};
  }
};
