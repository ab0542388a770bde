// Q8_0: a float16 scale, then 32 signed bytes.
struct Q8_0 : WeightType {
  static constexpr int TYPE = ggml::Q8_0, BLOCK_COLUMNS = 32, BLOCK_BYTES = 34;
  static constexpr bool WIDE = true;

  static INLINE Codes codes(const uint8_t* chunk, int run) { return load<Codes>(chunk + run * BLOCK_BYTES + 2); }
  static INLINE Scales scales(const uint8_t* chunk, int runs) { return {{leading_halves(chunk, BLOCK_BYTES, runs)}, RunFloats{}}; }
};
