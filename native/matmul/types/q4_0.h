// Q4_0: a float16 scale, then 32 codes of 4 bits.
struct Q4_0 : WeightType {
  static constexpr int TYPE = ggml::Q4_0, BLOCK_COLUMNS = 32, BLOCK_BYTES = 18, ZERO = 8;

  static INLINE Codes codes(const uint8_t* chunk, int run) { return nibbles(chunk + run * BLOCK_BYTES + 2); }
  static INLINE Scales scales(const uint8_t* chunk, int runs) { return {{leading_halves(chunk, BLOCK_BYTES, runs)}, RunFloats{}}; }
};
