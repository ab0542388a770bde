// The table of kernels that kernels.cpp fills in, once for each instruction set, and the layouts that they read.
#pragma once

#include <cstddef>
#include <cstdint>

namespace byheart::ternary {

constexpr int PANEL_ROWS = 64;
constexpr int MAX_BASES = 8;

// Rounds up to a multiple of `step`.
static constexpr size_t padded(size_t count, size_t step) { return (count + step - 1) / step * step; }

// Up to PANEL_ROWS rows of a matrix, as 32-bit words [base][column / 16][row], with the rows padded to a multiple of 16.
//
// A word has a row's codes for 16 columns: column 4k + j is in byte j, from bit 2k. A code is its weight plus one.
// So one shift and one mask give four neighbouring columns in every lane, each lane sums a row of its own, and
// nothing has to be summed across lanes.
struct Panel {
  const uint32_t* words;
  float scales[MAX_BASES];
  int bases, first_row, rows;
};

// What a matrix is applied to.
struct Inputs {
  const float* values;  // [token][column], or with `gated` [token][2][column], which stands for silu(first) * second
  const float* norm;    // the weights of an RMSNorm to apply first, or null
  bool gated;
  int tokens, columns;
};

// One token's inputs as 16-bit integers. Their high and their low bytes follow this header, as two signed planes.
struct alignas(64) Quantised {
  float unit;
  int32_t sums[2];  // of each plane: what the codes' "plus one" adds to a product
};

static constexpr size_t plane_bytes(int columns) { return padded(columns, 32); }
static constexpr size_t quantised_bytes(int columns) { return sizeof(Quantised) + 2 * plane_bytes(columns); }

// The state of a `ttt` layer, and the tokens that pass through it.
struct Update {
  float* state;           // [size][size]
  const float* features;  // [token][size]
  float* outputs;         // [token][size]
  float rate;
  int tokens, size;
};

// outputs[token][row] = inputs[token][column] times the transpose of units[row] * weights[row][column]
struct Scoring {
  const int16_t* weights;
  const float *units, *inputs;
  float* outputs;
  int rows, columns, tokens;
};

struct Kernels {
  // `scratch` has room for plane_bytes(columns) floats. A token with a number that is not finite gets a NaN unit.
  void (*quantise)(const Inputs&, int token, float* scratch, uint8_t* quantised);
  // Adds the products of a panel's rows to outputs[token][stride].
  void (*matmul)(const Panel&, const uint8_t* quantised, int tokens, int columns, float* outputs, size_t stride);
  // Takes rows [first, end) of a state through all the tokens, whose features are normalised. Rows are independent.
  void (*update)(Update, int first, int end);
  void (*score)(const Scoring&, int first, int end);
};

extern const Kernels avx512_kernels, avx2_kernels, neon_kernels, portable_kernels;

}  // namespace byheart::ternary
