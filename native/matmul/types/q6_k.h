// Q6_K: the low four bits of 256 codes, their high two, a signed byte of scale for every 16, then a float16 unit.
struct Q6_K : WeightType {
  static constexpr int TYPE = ggml::Q6_K, BLOCK_COLUMNS = 256, BLOCK_BYTES = 210, ZERO = 32, SPAN = 16;

  // Four runs share 64 bytes of low bits and 32 of high ones.
  static INLINE Codes codes(const uint8_t* chunk, int run) {
    Codes low = load<Codes>(chunk + run / 4 * 64 + run % 2 * 32), high = load<Codes>(chunk + 128 + run / 4 * 32);
    return bits_of(low, run % 4 / 2 * 4, 4) | bits_of(high, run % 4 * 2, 2, 4);
  }

  static INLINE Scales scales(const uint8_t* chunk, int) {
    RunInts pairs = (RunInts)_mm256_cvtepi16_epi32(load<__m128i>(chunk + 192));
    RunFloats unit = half_at(chunk + 208);
    return {{run_floats((RunInts)((RunWords)pairs << 24) >> 24) * unit, run_floats(pairs >> 8) * unit}, RunFloats{}};
  }
};
