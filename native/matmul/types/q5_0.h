// Q5_0: a float16 scale, the fifth bits of 32 codes, then their low four.
struct Q5_0 : WeightType {
  static constexpr int TYPE = ggml::Q5_0, BLOCK_COLUMNS = 32, BLOCK_BYTES = 22, ZERO = 16;

  static INLINE Codes codes(const uint8_t* chunk, int run) {
    constexpr uint32_t EACH = 0x01010101, LOW = 0x08040201, HIGH = 0x80402010;
    const uint8_t* block = chunk + run * BLOCK_BYTES;
    Codes own_byte = (Codes)(RunWords{0, 0, 1, 1, 2, 2, 3, 3} * EACH);
    Codes own_bit = (Codes)RunWords{LOW, HIGH, LOW, HIGH, LOW, HIGH, LOW, HIGH};
    Codes fifths = look_up((Codes)(load<uint32_t>(block + 2) + RunWords{}), own_byte) & own_bit;
    return nibbles(block + 6) | ((Codes)(fifths == own_bit) & 16);
  }

  static INLINE Scales scales(const uint8_t* chunk, int runs) { return {{leading_halves(chunk, BLOCK_BYTES, runs)}, RunFloats{}}; }
};
