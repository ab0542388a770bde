// Q8_0 weights times float activations, in 16-bit integers.
//
// ggml rounds activations to 8 bits and rescales every 32 products. Sixteen bits let a sum run over a whole
// chunk of 256 columns before it is rescaled, which is both faster and closer to the float result.

constexpr int BLOCK = 32;        // weights in a Q8_0 block: a float16 scale, then a signed byte each
constexpr int BLOCK_BYTES = 34;
constexpr int CHUNK = 256;       // CHUNK * WEIGHT_RANGE * INPUT_RANGE stays under 2^31
constexpr int WEIGHT_RANGE = 2047;
constexpr int INPUT_RANGE = 4095;
constexpr int TILE_VECTORS = 3;  // vectors of tokens in a register tile
constexpr int TILE_TOKENS = TILE_VECTORS * LANES;

// Rounds x[count] to 16 bits within +-range, and returns the step.
INLINE float round_inputs(const float* x, int count, float range, int16_t* to) {
  typedef int16_t LaneShorts __attribute__((vector_size(LANES * 2)));
  Floats top = splat(1e-30f);
  for (int i = 0; i < count; i += LANES) top = larger(top, magnitude(load<Floats>(x + i)));
  float step = largest(top) / range, inverse = 1 / step;
  for (int i = 0; i < count; i += LANES) {
    store(to + i, __builtin_convertvector(nearest(load<Floats>(x + i) * inverse), LaneShorts));
  }
  return step;
}

// A few tokens: the weights stream through once, with the columns along the vector.
template <int Tokens>
void multiply_rows(const Product& p, int first_row, int end_row, int token, const int16_t* rounded, const float* steps) {
  const int16_t* inputs = rounded + token * p.columns;
  const int8_t* block = p.weights + size_t(first_row) * (p.columns / BLOCK) * BLOCK_BYTES;
  for (int row = first_row; row < end_row; row++) {
    Floats totals[Tokens][2] = {};
    auto add_block = [&](int column, int half) ALWAYS {
      Floats scale = splat_half(block);
      Ints weights[BLOCK / 2 / LANES];
      UNROLL for (int i = 0; i < BLOCK / 2 / LANES; i++) pin(weights[i] = load_shorts(block + 2 + 2 * LANES * i));
      UNROLL for (int t = 0; t < Tokens; t++) {
        const int16_t* input = inputs + t * p.columns + column;
        Ints products = multiply_pairs(weights[0], load<Ints>(input));
        if constexpr (BLOCK > 2 * LANES) products += multiply_pairs(weights[1], load<Ints>(input + 2 * LANES));
        totals[t][half] += to_floats(products) * scale;
      }
      block += BLOCK_BYTES;
    };
    int column = 0;
    for (; column + 2 * BLOCK <= p.columns; column += 2 * BLOCK) {
      __builtin_prefetch(block + 6144, 0, 2);  // the processor's own prefetching stops at every 4 KB
      __builtin_prefetch(block + 512);
      add_block(column, 0);
      add_block(column + BLOCK, 1);
    }
    if (column < p.columns) add_block(column, 0);
    UNROLL for (int t = 0; t < Tokens; t++) {
      p.outputs[size_t(token + t) * p.rows + row] = sum(totals[t][0] + totals[t][1]) * steps[token + t];
    }
  }
}

void multiply_few(const Product& p, int first_row, int end_row, uint8_t* scratch) {
  constexpr int AT_ONCE = WIDTH == 64 ? 8 : 4;  // tokens whose sums fit the registers
  constexpr decltype(&multiply_rows<1>) BY_COUNT[] = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>, multiply_rows<4>,
                                                      multiply_rows<5>, multiply_rows<6>, multiply_rows<7>, multiply_rows<8>};
  auto* inputs = (int16_t*)scratch;  // [token][column]
  float steps[FEW_TOKENS];
  for (int t = 0; t < p.tokens; t++) {
    steps[t] = round_inputs(p.inputs + t * p.input_stride, p.columns, 32767, inputs + t * p.columns);
  }
  int rows = p.tokens > AT_ONCE ? 2 : end_row - first_row;  // a second pass finds its weights in the cache
  for (int row = first_row; row < end_row; row += rows) {
    for (int t = 0; t < p.tokens; t += AT_ONCE) {
      BY_COUNT[least(AT_ONCE, p.tokens - t) - 1](p, row, least(row + rows, end_row), t, inputs, steps);
    }
  }
}

// Many tokens: they lie along the vector, packed once in tiles that every thread reads.
struct InputTile {
  float steps[TILE_TOKENS];
  int32_t pairs[CHUNK / 2][TILE_TOKENS];  // two neighbouring columns of one token in each
};

INLINE int count_tiles(const Product& p) { return (p.tokens + TILE_TOKENS - 1) / TILE_TOKENS; }

size_t packed_bytes(const Product& p) {
  return sizeof(InputTile) * count_tiles(p) * ((p.columns + CHUNK - 1) / CHUNK);
}

void pack_inputs(const Product& p, int thread, int threads, uint8_t* packed) {
  int tiles = count_tiles(p);
  for (int job = thread; job / tiles * CHUNK < p.columns; job += threads) {
    InputTile& tile = ((InputTile*)packed)[job];
    int column = job / tiles * CHUNK, columns = least(CHUNK, p.columns - column), first = job % tiles * TILE_TOKENS;
    for (int t = 0; t < least(TILE_TOKENS, p.tokens - first); t++) {
      int16_t rounded[CHUNK];
      tile.steps[t] = round_inputs(p.inputs + (first + t) * p.input_stride + column, columns, INPUT_RANGE, rounded);
      UNROLL for (int i = 0; i < columns / 2; i++) tile.pairs[i][t] = load<int32_t>(rounded + 2 * i);
    }
    // The spare lanes of the last tile are computed and dropped. Any pairs will do, but not a slow denormal.
    for (int t = p.tokens - first; t < TILE_TOKENS; t++) tile.steps[t] = 0;
  }
}

constexpr int PANEL_LANES = (PANEL_ROWS + LANES - 1) / LANES * LANES;

struct Panel {
  int16_t weights[PANEL_ROWS][CHUNK];
  float steps[PANEL_LANES];
};

// Brings each row's `count` blocks to a common step. Rows past the last repeat it.
INLINE void widen_weights(const int8_t* first, size_t row_bytes, int rows, int count, Panel& panel) {
  constexpr int BLOCKS = CHUNK / BLOCK;
  // scale_shorts(byte << 4, factor) is byte * factor / 2048, and a byte reaches -128.
  constexpr float FACTOR = WEIGHT_RANGE * 16;
  alignas(64) uint16_t halves[BLOCKS][PANEL_LANES] = {};
  alignas(64) uint32_t doubled[BLOCKS][PANEL_LANES];
  for (int r = 0; r < PANEL_ROWS; r++) {
    const int8_t* blocks = first + least(r, rows - 1) * row_bytes;
    UNROLL for (int b = 0; b < count; b++) halves[b][r] = load<uint16_t>(blocks + b * BLOCK_BYTES);
  }
  for (int r = 0; r < PANEL_LANES; r += LANES) {
    Floats top = splat(1e-30f);
    UNROLL for (int b = 0; b < BLOCKS; b++) top = larger(top, magnitude(load_halves(halves[b] + r)));
    store(panel.steps + r, top * (2048 / FACTOR));
    UNROLL for (int b = 0; b < BLOCKS; b++) {
      Words factors = (Words)nearest(load_halves(halves[b] + r) * (FACTOR / top));
      store(doubled[b] + r, (factors & 0xffff) | factors << 16);
    }
  }
  for (int r = 0; r < PANEL_ROWS; r++) {
    const int8_t* blocks = first + least(r, rows - 1) * row_bytes;
    UNROLL for (int b = 0; b < count; b++) {
      UNROLL for (int i = 0; i < BLOCK; i += 2 * LANES) {
        Ints shifted = (Ints)((Ushorts)load_shorts(blocks + b * BLOCK_BYTES + 2 + i) << 4);
        store(panel.weights[r] + b * BLOCK + i, scale_shorts(shifted, splat4(doubled[b] + r)));
      }
    }
  }
}

// sums[row][token] += the chunk's products, for one tile of tokens.
template <int Vectors>
INLINE void multiply_tile(const Panel& panel, const InputTile& tile, int columns, float* sums, const int8_t*& ahead,
                          int lines) {
  constexpr int ROWS = WIDTH == 64 || Vectors == 1 ? 8 : Vectors == 2 ? 4 : 3;
  static_assert(PANEL_ROWS % ROWS == 0);
  // The packed inputs of a wide product outgrow the core's own cache, so the next tile is fetched meanwhile too.
  constexpr int TILE_LINES = (4 * sizeof tile.pairs[0] * ROWS / PANEL_ROWS + 63) / 64;
  const char* next_tile = (const char*)(&tile + 1);
  for (int row = 0; row < PANEL_ROWS; row += ROWS) {
    Ints products[ROWS][Vectors] = {};
    const int8_t* until = ahead + 64 * ((lines * ROWS + PANEL_ROWS - 1) / PANEL_ROWS);
    for (int start = 0; start < columns / 2; start += 4) {
      // A lone tile has fewer steps than lines to fetch.
      UNROLL for (int i = 0; i < 2; i++) {
        if (ahead < until) __builtin_prefetch(ahead += 64, 0, 2);
      }
      UNROLL for (int i = 0; i < TILE_LINES; i++, next_tile += 64) __builtin_prefetch(next_tile, 0, 2);
      UNROLL for (int i = start; i < start + 4; i++) {
        Ints inputs[Vectors];
        UNROLL for (int v = 0; v < Vectors; v++) pin(inputs[v] = load<Ints>(tile.pairs[i] + v * LANES));
        UNROLL for (int r = 0; r < ROWS; r++) {
          Ints pair = splat4(panel.weights[row + r] + 2 * i);
          UNROLL for (int v = 0; v < Vectors; v++) pin(products[r][v] = add_pairs(products[r][v], inputs[v], pair));
        }
      }
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
      UNROLL for (int v = 0; v < Vectors; v++) {
        float* at = sums + (row + r) * TILE_TOKENS + v * LANES;
        Floats step = load<Floats>(tile.steps + v * LANES) * panel.steps[row + r];
        store(at, load<Floats>(at) + to_floats(products[r][v]) * step);
      }
    }
  }
}

void multiply_panel(const Product& p, int first_row, int next_row, const uint8_t* packed, uint8_t* scratch) {
  constexpr int TILE_SUMS = PANEL_ROWS * TILE_TOKENS;
  int tiles = count_tiles(p), rows = least(PANEL_ROWS, p.rows - first_row);
  size_t row_bytes = p.columns / BLOCK * BLOCK_BYTES;
  auto* sums = (float*)scratch;  // [tile][row][token]
  memset(sums, 0, sizeof(float) * tiles * TILE_SUMS);
  const auto* tile = (const InputTile*)packed;
  const int8_t* ahead = p.weights + least(next_row, p.rows) * row_bytes;
  alignas(64) Panel panel;
  for (int column = 0; column < p.columns; column += CHUNK) {
    int columns = least(CHUNK, p.columns - column);
    const int8_t* first = p.weights + first_row * row_bytes + column / BLOCK * BLOCK_BYTES;
    if (columns == CHUNK) widen_weights(first, row_bytes, rows, CHUNK / BLOCK, panel);  // unrolled whole
    else widen_weights(first, row_bytes, rows, columns / BLOCK, panel);
    // Fetch the next panel from memory evenly over this one's arithmetic.
    int lines = PANEL_ROWS * (columns / BLOCK) * BLOCK_BYTES / 64 / tiles + 1;
    for (int t = 0; t < tiles; t++, tile++) {
      int left = p.tokens - t * TILE_TOKENS;
      if (left > 2 * LANES) multiply_tile<3>(panel, *tile, columns, sums + t * TILE_SUMS, ahead, lines);
      else if (left > LANES) multiply_tile<2>(panel, *tile, columns, sums + t * TILE_SUMS, ahead, lines);
      else multiply_tile<1>(panel, *tile, columns, sums + t * TILE_SUMS, ahead, lines);
    }
  }
  for (int t = 0; t < p.tokens; t++) {
    const float* from = sums + t / TILE_TOKENS * TILE_SUMS + t % TILE_TOKENS;
    float* to = p.outputs + size_t(t) * p.rows + first_row;
    UNROLL for (int r = 0; r < rows; r++) to[r] = from[r * TILE_TOKENS];
  }
}
