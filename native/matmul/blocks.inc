// What a weight type supplies, and the helpers that the files in types/ share.
//
// A type shows a chunk of 256 weights as eight runs of 32 codes, where
//
//   weight = scale * (code - ZERO) - minimum
//
//   TYPE                        ggml's number for it
//   BLOCK_COLUMNS, BLOCK_BYTES  the size of ggml's block
//   codes(chunk, run)           the codes of one run
//   scales(chunk, runs)         the scales of the first `runs`, which are eight unless a row ends there
//
// Small codes are unsigned, and meet activations of 8 bits. With ZERO taken off, their products must add up within
// 16 bits over a scale's span: codes from -16 to 16 for a span of 32, or from -32 to 32 for one of 16.
// Codes that fill a signed byte are WIDE, and meet activations of 16 bits.

constexpr int RUN = 32, RUNS = CHUNK / RUN;

// A run, or a number for each run of a chunk. These have 256 bits on AVX-512 too.
typedef uint8_t Codes __attribute__((vector_size(32)));
typedef int16_t RunShorts __attribute__((vector_size(32)));
typedef int32_t RunInts __attribute__((vector_size(32)));
typedef uint32_t RunWords __attribute__((vector_size(32)));
typedef float RunFloats __attribute__((vector_size(32)));

struct Scales {
  RunFloats scales[2];  // of each run's first span, and of its second if it has two
  RunFloats minimums;
};

// The base of every weight type, with the defaults.
struct WeightType {
  static constexpr int ZERO = 0;
  static constexpr int SPAN = RUN;  // columns that share a scale
  static constexpr bool MINIMUMS = false, WIDE = false;
};

template <class Type>
constexpr int CHUNK_BYTES = CHUNK / Type::BLOCK_COLUMNS * Type::BLOCK_BYTES;

// Bits [from, from + count) of each byte, moved to start at bit `to`.
INLINE Codes bits_of(Codes bytes, int from, int count, int to = 0) {
  RunWords words = (RunWords)bytes;
  const uint8_t mask = ((1 << count) - 1) << to;
  return (Codes)(from >= to ? words >> (from - to) : words << (to - from)) & mask;
}

INLINE Codes twice(const void* sixteen_bytes) { return (Codes)_mm256_broadcastsi128_si256(load<__m128i>(sixteen_bytes)); }

// The low halves of 16 bytes, and then their high halves.
INLINE Codes nibbles(const uint8_t* bytes) { return (Codes)((RunWords)twice(bytes) >> RunWords{0, 0, 0, 0, 4, 4, 4, 4}) & 15; }

// Each half of `indices` picks from the same half of `table`.
INLINE Codes look_up(Codes table, Codes indices) { return (Codes)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices); }

INLINE RunFloats run_floats(RunInts x) { return __builtin_convertvector(x, RunFloats); }
INLINE RunFloats half_at(const uint8_t* from) { return (RunFloats)_mm256_cvtph_ps(_mm_set1_epi16(load<int16_t>(from))); }

// The float16 numbers that begin `count` blocks.
INLINE RunFloats leading_halves(const uint8_t* blocks, int block_bytes, int count) {
  typedef uint16_t Halves __attribute__((vector_size(16)));
  Halves halves = {};
  UNROLL for (int i = 0; i < RUNS; i++) halves[i] = i < count ? load<uint16_t>(blocks + i * block_bytes) : 0;
  return (RunFloats)_mm256_cvtph_ps((__m128i)halves);
}

INLINE RunFloats run_max_abs(RunFloats top, RunFloats x) {
  return (RunFloats)_mm256_max_ps((__m256)top, (__m256)((RunInts)x & 0x7fffffff));
}

// Every lane gets the largest.
INLINE RunFloats broadcast_max(RunFloats x) {
  __m256 top = _mm256_max_ps((__m256)x, _mm256_permute2f128_ps((__m256)x, (__m256)x, 1));
  top = _mm256_max_ps(top, _mm256_shuffle_ps(top, top, 0x4e));
  return (RunFloats)_mm256_max_ps(top, _mm256_shuffle_ps(top, top, 0xb1));
}

INLINE float run_sum(RunFloats x) {
  typedef float Four __attribute__((vector_size(16)));
  Four y = Four{x[0], x[1], x[2], x[3]} + Four{x[4], x[5], x[6], x[7]};
  y += Four{y[2], y[3], y[2], y[3]};
  return y[0] + y[1];
}

// How many runs a row has in one chunk.
INLINE int runs_in(const Matmul& m, int chunk) { return min(RUNS, m.columns / RUN - chunk * RUNS); }
