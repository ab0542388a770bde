// Checks the kernels named by its argument against plain loops, for builds that Python cannot load.
// Every array has its exact size, so that a sanitizer sees any step outside it.
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

#include "ternary/operations.h"

using namespace byheart::ternary;
using Floats = std::vector<float>;

static std::mt19937 generator(0);

static Floats floats(size_t count) {
  Floats values(count);
  for (float& value : values) value = int(generator() % 2001 - 1000) / 1000.0f;
  return values;
}

static void expect(const char* what, double got, double exact, double tolerance) {
  if (std::abs(got - exact) <= tolerance) return;
  fprintf(stderr, "%s gave %g for %g\n", what, got, exact);
  exit(1);
}

static void check_matmul(const Operations& operations, int rows, int columns, int bases, int tokens, bool gated) {
  int bytes = (columns + 3) / 4;
  std::vector<uint8_t> packed(rows * bytes * bases);
  for (uint8_t& byte : packed) byte = generator();
  Floats scales = floats(bases), norm = floats(columns), inputs = floats(tokens * columns * (gated ? 2 : 1));
  Floats outputs(tokens * rows);
  Matrix matrix(columns);
  matrix.append(packed.data(), rows, bases, scales.data());
  operations.multiply(matrix, {inputs.data(), gated ? nullptr : norm.data(), gated, tokens, columns}, outputs.data());
  for (int token = 0; token < tokens; token++) {
    const float* in = &inputs[token * columns * (gated ? 2 : 1)];
    double squares = 0;
    for (int c = 0; c < columns; c++) squares += in[c] * in[c];
    std::vector<double> x(columns);
    for (int c = 0; c < columns; c++) {
      x[c] = gated ? in[c] / (1 + std::exp(-in[c])) * in[columns + c] : in[c] * norm[c] / std::sqrt(squares / columns + 1e-5);
    }
    for (int row = 0; row < rows; row++) {
      double exact = 0;
      for (int i = 0; i < columns * bases; i++) {
        int c = i / bases, base = i % bases, code = packed[(row * bytes + c / 4) * bases + base] >> c % 4 * 2 & 3;
        exact += ((code == 1) - (code == 2)) * scales[base] * x[c];
      }
      expect("multiply", outputs[token * rows + row], exact, 1e-4 * std::sqrt(columns * bases));
    }
  }
}

static void check_update(const Operations& operations, int size, int tokens) {
  Floats state = floats(size * size), exact = state, features = floats(tokens * size), outputs(tokens * size);
  operations.update({state.data(), features.data(), outputs.data(), 0.5f, tokens, size});
  for (int token = 0; token < tokens; token++) {
    const float* f = &features[token * size];
    double length = std::sqrt(std::inner_product(f, f + size, f, 0.0)) + 1e-6;
    for (int row = 0; row < size; row++) {
      double y = std::inner_product(f, f + size, &exact[row * size], 0.0) / length;
      expect("update", outputs[token * size + row], y, 1e-5);
      for (int c = 0; c < size; c++) exact[row * size + c] -= 0.5 * (y - f[row] / length) * f[c] / length;
    }
  }
  for (int i = 0; i < size * size; i++) expect("update's state", state[i], exact[i], 1e-5);
}

static void check_score(const Operations& operations, int rows, int columns, int tokens) {
  std::vector<int16_t> weights(rows * columns);
  for (int16_t& weight : weights) weight = generator();
  Floats units = floats(rows), inputs = floats(tokens * columns), outputs(tokens * rows);
  operations.score({weights.data(), units.data(), inputs.data(), outputs.data(), rows, columns, tokens});
  for (int i = 0; i < tokens * rows; i++) {
    const float* x = &inputs[i / rows * columns];
    expect("score", outputs[i], units[i % rows] * std::inner_product(x, x + columns, &weights[i % rows * columns], 0.0), 1);
  }
}

int main(int, char** arguments) {
  Operations operations(arguments[1], 3);
  const int shapes[][4] = {{1, 1, 1, 1}, {17, 31, 8, 2}, {48, 64, 1, 4}, {65, 33, 2, 7}, {150, 531, 1, 9}};
  for (auto [rows, columns, bases, tokens] : shapes) {
    for (bool gated : {false, true}) check_matmul(operations, rows, columns, bases, tokens, gated);
    check_update(operations, rows, tokens);
    check_score(operations, rows, columns, tokens);
  }
}
