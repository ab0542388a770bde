// GEMV, for a few tokens: the weights stream through once, with the columns along the vector.

INLINE RunInts multiply_shorts(RunShorts a, RunShorts b) { return (RunInts)_mm256_madd_epi16((__m256i)a, (__m256i)b); }

// Each lane gets the products of four unsigned bytes with four signed ones.
INLINE RunInts multiply_bytes(Codes codes, Codes inputs) {
#ifdef HAS_DOT4
  return (RunInts)_mm256_dpbusd_epi32(_mm256_setzero_si256(), (__m256i)codes, (__m256i)inputs);
#else
  return multiply_shorts((RunShorts)_mm256_maddubs_epi16((__m256i)codes, (__m256i)inputs), 1 + RunShorts{});
#endif
}

// One token's activations for a chunk of small codes.
struct ByteInputs {
  Codes runs[RUNS];
  RunFloats steps;
  RunFloats sums[2];  // of the rounded activations in each span

  INLINE void pack(const float* x, int count, int span) {
    alignas(32) float found[RUNS] = {}, halves[2][RUNS] = {};
    for (int run = 0; run < count; run++) {
      runs[run] = round_to_bytes(x + run * RUN, found[run]);
      typedef int64_t Quarters __attribute__((vector_size(32)));
      Quarters eights = (Quarters)_mm256_sad_epu8((__m256i)(runs[run] ^ 0x80), _mm256_setzero_si256()) - 8 * 128;
      halves[0][run] += float(eights[0] + eights[1]);
      halves[span < RUN ? 1 : 0][run] += float(eights[2] + eights[3]);
    }
    steps = load<RunFloats>(found);
    UNROLL for (int i = 0; i < 2; i++) sums[i] = load<RunFloats>(halves[i]) * steps;
  }

  INLINE RunInts times(Codes codes, int run) const { return multiply_bytes(codes, runs[run]); }
};

// The same for wide codes. Each of those goes to the top byte of 16 bits, which takes no shuffle.
struct ShortInputs {
  static constexpr int RANGE = 16383;  // four products with 2^15 stay under 2^31
  RunShorts even[RUNS], odd[RUNS];
  RunFloats steps;

  INLINE void pack(const float* x, int count, int) {
    int16_t rounded[CHUNK];
    steps = round_to_shorts(x, count * RUN, RANGE, rounded) / 256 + RunFloats{};
    for (int i = 0; i < count * RUN / 2; i++) ((int16_t*)even)[i] = rounded[2 * i], ((int16_t*)odd)[i] = rounded[2 * i + 1];
  }

  INLINE RunInts times(Codes codes, int run) const {
    typedef uint16_t Pairs __attribute__((vector_size(32)));
    return multiply_shorts((RunShorts)((Pairs)codes << 8), even[run]) + multiply_shorts((RunShorts)((Pairs)codes & 0xff00), odd[run]);
  }
};

template <class Type>
struct Gemv {
  using Inputs = std::conditional_t<Type::WIDE, ShortInputs, ByteInputs>;
  static constexpr int SPANS = RUN / Type::SPAN;
  static constexpr int AT_ONCE = 4;  // tokens whose sums fit the registers
  static constexpr int MAX_TOKENS = Type::WIDE || WIDTH == 64 ? 8 : 4;  // for more, a tile with spare lanes is faster

  // The result is [token][chunk].
  static void pack(const Matmul& m, uint8_t* packed) {
    auto* inputs = (Inputs*)packed;
    for (int t = 0; t < m.count; t++) {
      for (int chunk = 0; chunk < m.chunks; chunk++) inputs++->pack(m.tokens[t].input + chunk * CHUNK, runs_in(m, chunk), Type::SPAN);
    }
  }

  template <int Tokens>
  static INLINE void add_chunk(const uint8_t* chunk, int runs, const Inputs* inputs, int stride, RunFloats (*acc)[2]) {
    // The processor's own prefetching stops at every 4 KB.
    UNROLL for (int at = 0; at < CHUNK_BYTES<Type>; at += 64) __builtin_prefetch(chunk + at + 3072);
    Scales found = Type::scales(chunk, runs);
    alignas(32) float factors[Tokens][SPANS][RUNS];
    UNROLL for (int t = 0; t < Tokens; t++) {
      const Inputs& input = inputs[t * stride];
      UNROLL for (int span = 0; span < SPANS; span++) {
        store(factors[t][span], found.scales[span] * input.steps);
        if constexpr (Type::ZERO != 0) acc[t][span] -= found.scales[span] * float(Type::ZERO) * input.sums[span];
      }
      if constexpr (Type::MINIMUMS) acc[t][1] -= found.minimums * input.sums[0];
    }
    asm("" : "+m"(factors));  // a load spreads a number over the lanes for nothing, and a shuffle would not
    UNROLL for (int run = 0; run < RUNS; run++) {
      if (run >= runs) continue;
      Codes codes = Type::codes(chunk, run);
      UNROLL for (int t = 0; t < Tokens; t++) {
        __m256 factor = _mm256_set1_ps(factors[t][0][run]);
        if constexpr (SPANS == 2) factor = _mm256_blend_ps(factor, _mm256_set1_ps(factors[t][1][run]), 0xf0);
        acc[t][run % 2] += run_floats(inputs[t * stride].times(codes, run)) * (RunFloats)factor;
      }
    }
  }

  template <int Tokens>
  static void multiply_rows(const Matmul& m, int first_row, int end_row, int token, const Inputs* inputs) {
    const int whole = m.columns / CHUNK, stride = m.chunks;
    for (int row = first_row; row < end_row; row++) {
      const uint8_t* weights = m.weights + row * m.row_bytes;
      RunFloats acc[Tokens][2] = {};
      for (int chunk = 0; chunk < whole; chunk++, weights += CHUNK_BYTES<Type>) {
        add_chunk<Tokens>(weights, RUNS, inputs + chunk, stride, acc);
      }
      if constexpr (Type::BLOCK_COLUMNS < CHUNK) {
        if (whole < stride) add_chunk<Tokens>(weights, runs_in(m, whole), inputs + whole, stride, acc);
      }
      UNROLL for (int t = 0; t < Tokens; t++) m.tokens[token + t].output[row] = run_sum(acc[t][0] + acc[t][1]);
    }
  }

  static void multiply(const Matmul& m, int first_row, int end_row, const uint8_t* packed) {
    constexpr decltype(&multiply_rows<1>) BY_COUNT[] = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>, multiply_rows<4>};
    int rows = m.count > AT_ONCE ? 2 : end_row - first_row;  // a second pass finds its weights in the cache
    for (int row = first_row; row < end_row; row += rows) {
      for (int t = 0; t < m.count; t += AT_ONCE) {
        BY_COUNT[min(AT_ONCE, m.count - t) - 1](m, row, min(row + rows, end_row), t, (const Inputs*)packed + t * m.chunks);
      }
    }
  }
};
