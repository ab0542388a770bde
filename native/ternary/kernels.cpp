// Compiled once for each instruction set. It calls no inline library function: simd.h says why.
//
// A token's result never depends on the tokens beside it, nor on how rows are shared among threads.
#include "ternary/kernels.h"

#include "simd/simd.h"

namespace byheart::ternary {
namespace {

constexpr float NORM_EPSILON = 1e-5f;
constexpr float INPUT_RANGE = 127 * 256;  // both of its bytes fit a signed one

// How many tokens share the unpacking of weights: as many as the registers have room for.
#ifdef HAS_DOT4
constexpr int TILE_TOKENS = 4;
#else
constexpr int TILE_TOKENS = 2;
#endif

// The vector at `at` in a row of `size` numbers, with zeros past its end.
template <class Vector, class Number>
INLINE Vector fetch(const Number* row, int at, int size) {
  if (__builtin_expect(at + LANES <= size, 1)) return load<Vector>(row + at);
  Number rest[LANES] = {};
  for (int i = at; i < size; i++) rest[i - at] = row[i];
  return load<Vector>(rest);
}

// simd.h's fast_exp2 is too coarse for this: its error would exceed that of the 16-bit inputs.
INLINE Floats silu(Floats x) {
  Floats power = min(max(x * -1.44269504f, splat(-100)), splat(100));
  Ints whole = round_to_ints(power);
  Floats f = (power - to_floats(whole)) * 0.69314718f;
  Floats near_one = ((((f * (1.0f / 120) + 1.0f / 24) * f + 1.0f / 6) * f + 0.5f) * f + 1.0f) * f + 1.0f;
  return x / (1.0f + (Floats)((Words)near_one + ((Words)whole << 23)));
}

void quantise(const Inputs& inputs, int token, float* scratch, uint8_t* quantised) {
  int columns = inputs.columns, size = plane_bytes(columns);
  const float* values = inputs.values + size_t(token) * columns * (inputs.gated ? 2 : 1);
  Floats squares{}, lane_max{}, poison{};
  for (int at = 0; at < size; at += LANES) {
    Floats x = fetch<Floats>(values, at, columns);
    if (inputs.gated) x = silu(x) * fetch<Floats>(values + columns, at, columns);
    squares += x * x;
    if (inputs.norm) x *= fetch<Floats>(inputs.norm, at, columns);
    lane_max = max(lane_max, abs(x)), poison += x * 0.0f;
    store(scratch + at, x);
  }
  float abs_max = reduce_max(lane_max), factor = abs_max > 1e-30f ? INPUT_RANGE / abs_max : 0;
  uint8_t* planes = quantised + token * quantised_bytes(columns) + sizeof(Quantised);
  Ints sums[2] = {};
  for (int at = 0; at < size; at += 32) {
    Ints high[32 / LANES], low[32 / LANES];
    UNROLL for (int i = 0; i < 32 / LANES; i++) {
      Ints x = round_to_ints(load<Floats>(scratch + at + i * LANES) * factor);
      high[i] = (x + 128) >> 8, low[i] = x - high[i] * 256;
      sums[0] += high[i], sums[1] += low[i];
    }
    store_bytes<true>(planes + at, high);
    store_bytes<true>(planes + size + at, low);
  }
  Quantised& header = reinterpret_cast<Quantised*>(planes)[-1];
  header = {abs_max / INPUT_RANGE + reduce_sum(poison), {}};
  if (inputs.norm) header.unit /= __builtin_sqrtf(reduce_sum(squares) / columns + NORM_EPSILON);
  for (int i = 0; i < LANES; i++) header.sums[0] += sums[0][i], header.sums[1] += sums[1][i];
}

// A Partial takes the products of RUN words before it must be widened.
#ifdef HAS_DOT4
using Partial = Ints;
constexpr int RUN = 1 << 24;
INLINE Ints widen(Partial sums) { return sums; }
INLINE Partial add_products(Partial sums, Ints codes, Ints bytes) {
#ifdef BYHEART_NEON
  return vdotq_s32(sums, (int8x16_t)codes, (int8x16_t)bytes);
#else
  return dot4(sums, codes, bytes);
#endif
}
#else
using Partial = Ushorts;
constexpr int RUN = 16;  // each word adds eight products of at most 2 * 128 to a 16-bit lane
INLINE Ints widen(Partial sums) { return ((Ints)((Words)sums << 16) >> 16) + ((Ints)sums >> 16); }
INLINE Partial add_products(Partial sums, Ints codes, Ints bytes) { return sums + dot2(codes, bytes); }
#endif

// Adds one base's products to `results`, for Vectors * LANES rows whose words lie `width` apart.
template <int Tokens, int Vectors>
INLINE void matmul_tile(const uint32_t* words, int width, float scale, const uint8_t* quantised, int columns,
                          float* results) {
  size_t plane = plane_bytes(columns), each = quantised_bytes(columns);
  int count = padded(columns, 16) / 16;
  Ints acc[Tokens][2][Vectors] = {};
  for (int first = 0; first < count; first += RUN) {
    Partial sums[Tokens][2][Vectors] = {};
    for (int word = first, end = count - first < RUN ? count : first + RUN; word < end; word++) {
      const uint32_t* line = words + size_t(word) * width;
      const uint8_t* bytes = quantised + sizeof(Quantised) + 16 * word;
      UNROLL for (int at = 0; at < Vectors * LANES; at += 16) __builtin_prefetch(line + at + 1024);
      UNROLL for (int k = 0; k < 4; k++) {
        Ints codes[Vectors];
        UNROLL for (int v = 0; v < Vectors; v++) codes[v] = (Ints)(load<Words>(line + v * LANES) >> 2 * k & 0x03030303);
        UNROLL for (int i = 0; i < 2 * Tokens; i++) {
          Ints four = splat4(bytes + i / 2 * each + i % 2 * plane + 4 * k);
          UNROLL for (int v = 0; v < Vectors; v++) {
            Partial next = add_products(sums[i / 2][i % 2][v], codes[v], four);
            pin(next);
            sums[i / 2][i % 2][v] = next;
          }
        }
      }
    }
    UNROLL for (int i = 0; i < 2 * Tokens; i++) {
      UNROLL for (int v = 0; v < Vectors; v++) acc[i / 2][i % 2][v] += widen(sums[i / 2][i % 2][v]);
    }
  }
  UNROLL for (int t = 0; t < Tokens; t++) {
    const Quantised& header = *reinterpret_cast<const Quantised*>(quantised + t * each);
    UNROLL for (int v = 0; v < Vectors; v++) {
      Floats product = to_floats(acc[t][0][v] - header.sums[0]) * 256.0f + to_floats(acc[t][1][v] - header.sums[1]);
      float* result = results + t * PANEL_ROWS + v * LANES;
      store(result, load<Floats>(result) + product * (scale * header.unit));
    }
  }
}

template <int Tokens, int Vectors>
void matmul_tokens(const Panel& panel, const uint8_t* quantised, int columns, float* outputs, size_t stride) {
  alignas(64) float results[Tokens * PANEL_ROWS] = {};
  int width = padded(panel.rows, 16);
  for (int base = 0; base < panel.bases; base++) {
    const uint32_t* words = panel.words + base * padded(columns, 16) / 16 * width;
    int row = 0;
    for (; row + Vectors * LANES <= width; row += Vectors * LANES) {
      matmul_tile<Tokens, Vectors>(words + row, width, panel.scales[base], quantised, columns, results + row);
    }
    for (; row < width; row += LANES) {
      matmul_tile<Tokens, 1>(words + row, width, panel.scales[base], quantised, columns, results + row);
    }
  }
  for (int t = 0; t < Tokens; t++) {
    float* to = outputs + t * stride + panel.first_row;
    for (int row = 0, rows = panel.rows; row < rows; row++) to[row] += results[t * PANEL_ROWS + row];
  }
}

void matmul(const Panel& panel, const uint8_t* quantised, int tokens, int columns, float* outputs, size_t stride) {
  size_t each = quantised_bytes(columns);
  int t = 0;
  for (; t + TILE_TOKENS <= tokens; t += TILE_TOKENS) {
    matmul_tokens<TILE_TOKENS, 2>(panel, quantised + t * each, columns, outputs + t * stride, stride);
  }
  for (; t < tokens; t++) matmul_tokens<1, 4>(panel, quantised + t * each, columns, outputs + t * stride, stride);
}

void update(Update u, int first, int end) {
  int size = u.size;
  for (size_t t = 0; t < size_t(u.tokens); t++) {
    const float* features = u.features + t * size;
    float* outputs = u.outputs + t * size;
    for (size_t row = first; row < size_t(end); row++) {
      Floats sums{};
      for (int at = 0; at < size; at += LANES) {
        sums += fetch<Floats>(u.state + row * size, at, size) * fetch<Floats>(features, at, size);
      }
      outputs[row] = reduce_sum(sums);
    }
    for (size_t row = first; row < size_t(end); row++) {
      float step = u.rate * (outputs[row] - features[row]);
      for (int at = 0; at < size; at++) u.state[row * size + at] -= step * features[at];
    }
  }
}

template <int Tokens, int Rows>
INLINE void score_tile(const Scoring& s, size_t token, size_t row) {
  typedef int16_t LaneShorts __attribute__((vector_size(LANES * 2)));
  Floats sums[Tokens][Rows] = {};
  auto add = [&](int at, int size) __attribute__((always_inline)) {
    UNROLL for (int r = 0; r < Rows; r++) {
      const int16_t* weights = s.weights + (row + r) * s.columns + at;
      __builtin_prefetch(weights + Rows * size_t(s.columns));
      Floats weight = to_floats(__builtin_convertvector(fetch<LaneShorts>(weights, 0, size), Ints));
      UNROLL for (int t = 0; t < Tokens; t++) {
        sums[t][r] += weight * fetch<Floats>(s.inputs + (token + t) * s.columns + at, 0, size);
      }
    }
  };
  int at = 0;
  for (; at + LANES <= s.columns; at += LANES) add(at, LANES);
  if (at < s.columns) add(at, s.columns - at);
  UNROLL for (int t = 0; t < Tokens; t++) {
    UNROLL for (int r = 0; r < Rows; r++) {
      s.outputs[(token + t) * s.rows + row + r] = reduce_sum(sums[t][r]) * s.units[row + r];
    }
  }
}

template <int Rows>
void score_rows(const Scoring& s, int row) {
  int t = 0;
  for (; t + TILE_TOKENS <= s.tokens; t += TILE_TOKENS) score_tile<TILE_TOKENS, Rows>(s, t, row);
  for (; t < s.tokens; t++) score_tile<1, Rows>(s, t, row);
}

void score(const Scoring& s, int first, int end) {
  for (; first + 4 <= end; first += 4) score_rows<4>(s, first);
  for (; first < end; first++) score_rows<1>(s, first);
}

}  // namespace

#if defined(BYHEART_AVX512)
const Kernels avx512_kernels = {quantise, matmul, update, score};
#elif defined(BYHEART_AVX2)
const Kernels avx2_kernels = {quantise, matmul, update, score};
#elif defined(BYHEART_NEON)
const Kernels neon_kernels = {quantise, matmul, update, score};
#else
const Kernels portable_kernels = {quantise, matmul, update, score};
#endif

}  // namespace byheart::ternary
