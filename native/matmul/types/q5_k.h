// Q5_K: the scales and minimums of Q4_K, the fifth bits of 256 codes, then their low four.
struct Q5_K : WeightType {
  static constexpr int TYPE = ggml::Q5_K, BLOCK_COLUMNS = 256, BLOCK_BYTES = 176, ZERO = 16;
  static constexpr bool MINIMUMS = true;

  static INLINE Codes codes(const uint8_t* chunk, int run) {
    return Q4_K::codes(chunk + 32, run) | bits_of(load<Codes>(chunk + 16), run, 1, 4);
  }

  // The file counts codes from 0, where their sums would outgrow 16 bits. The minimums make up for ZERO.
  static INLINE Scales scales(const uint8_t* chunk, int runs) {
    Scales found = Q4_K::scales(chunk, runs);
    found.minimums -= found.scales[0] * float(ZERO);
    return found;
  }
};
