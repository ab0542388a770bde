// Q4_K: float16 units for the scales and the minimums, eight of each in 6 bits, then 256 codes of 4 bits.
struct Q4_K : WeightType {
  static constexpr int TYPE = ggml::Q4_K, BLOCK_COLUMNS = 256, BLOCK_BYTES = 144;
  static constexpr bool MINIMUMS = true;

  // Two runs share 32 bytes.
  static INLINE Codes codes(const uint8_t* chunk, int run) { return bits_of(load<Codes>(chunk + 16 + run / 2 * 32), run % 2 * 4, 4); }

  // Three words hold them. The first has four scales and the second four minimums, in their bytes' low six bits.
  // The other four of each have their top two bits above those, and their low four in the third word.
  static INLINE Scales scales(const uint8_t* chunk, int) {
    typedef uint32_t Four __attribute__((vector_size(16)));
    constexpr uint32_t EACH = 0x01010101;
    __m128i words = load<__m128i>(chunk);
    Four low = (Four)_mm_shuffle_epi32(words, 0xed) >> Four{0, 0, 0, 4} & Four{63, 15, 63, 15} * EACH;
    Four high = (Four)_mm_shuffle_epi32(words, 0xa5) >> 2 & Four{0, 48, 0, 48} * EACH;
    __m128i bytes = (__m128i)(low | high);
    RunFloats scales = run_floats((RunInts)_mm256_cvtepu8_epi32(bytes));
    RunFloats minimums = run_floats((RunInts)_mm256_cvtepu8_epi32(_mm_unpackhi_epi64(bytes, bytes)));
    __m256 units = _mm256_cvtph_ps(_mm_set1_epi32(load<int32_t>(chunk)));
    return {{scales * (RunFloats)_mm256_moveldup_ps(units)}, minimums * (RunFloats)_mm256_movehdup_ps(units)};
  }
};
