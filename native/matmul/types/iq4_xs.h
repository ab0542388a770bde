// IQ4_XS: a float16 unit, the high two and the low four bits of eight scales, then 256 indices into a table.
struct IQ4_XS : WeightType {
  static constexpr int TYPE = ggml::IQ4_XS, BLOCK_COLUMNS = 256, BLOCK_BYTES = 136;
  static constexpr bool WIDE = true;
  static constexpr int8_t LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

  static INLINE Codes codes(const uint8_t* chunk, int run) { return look_up(twice(LEVELS), nibbles(chunk + 8 + run * 16)); }

  static INLINE Scales scales(const uint8_t* chunk, int) {
    RunWords runs = {0, 1, 2, 3, 4, 5, 6, 7};
    RunWords low = (load<uint32_t>(chunk + 4) + RunWords{}) >> (4 * runs) & 15;
    RunWords high = (load<uint32_t>(chunk) + RunWords{}) >> (12 + 2 * runs) & 48;
    return {{run_floats((RunInts)(low | high) - 32) * half_at(chunk)}, RunFloats{}};
  }
};
