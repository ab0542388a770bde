// A ternary matrix in the layout of kernels.h.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "buffer.h"
#include "ternary/kernels.h"

namespace byheart::ternary {

class Matrix {
 public:
  explicit Matrix(int columns) : columns(columns) {}
  Matrix(const Matrix&) = delete;

  // Adds rows from a checkpoint's bytes [row][column / 4][base]. Matrices that share their inputs are stacked so.
  void append(const uint8_t* packed, int count, int bases, const float* scales) {
    size_t words_per_row = padded(columns, 16) / 16, bytes_per_row = padded(columns, 4) / 4;
    size_t size = padded(count, 16) * words_per_row * bases * sizeof(uint32_t);
    auto* words = reinterpret_cast<uint32_t*>(buffers_.emplace_back().reserve(size));
    for (int first = 0; first < count; first += PANEL_ROWS) {
      Panel panel{words, {}, bases, rows + first, std::min(PANEL_ROWS, count - first)};
      std::copy_n(scales, bases, panel.scales);
      panels.push_back(panel);
      for (int base = 0; base < bases; base++) {
        for (size_t at = 0; at < bytes_per_row; at += 4) {
          const uint8_t* from = packed + (first * bytes_per_row + at) * bases + base;
          size_t left = std::min<size_t>(4, bytes_per_row - at);
          for (int row = 0; row < panel.rows; row++) *words++ = word_of(from + row * bytes_per_row * bases, left, bases);
          words = std::fill_n(words, padded(panel.rows, 16) - panel.rows, 0);
        }
      }
    }
    rows += count, bytes += size + sizeof(Panel) * padded(count, PANEL_ROWS) / PANEL_ROWS;
  }

  const int columns;
  int rows = 0;
  size_t bytes = 0;
  std::vector<Panel> panels;

 private:
  // Columns past the end get any code: their inputs are zero.
  static uint32_t word_of(const uint8_t* bytes, size_t count, size_t stride) {
    static constexpr auto SPREAD = [] {
      constexpr uint32_t CODES[] = {1, 2, 0, 1};
      std::array<uint32_t, 256> spread{};
      for (int byte = 0; byte < 256; byte++) {
        for (int j = 0; j < 4; j++) spread[byte] |= CODES[byte >> 2 * j & 3] << 8 * j;
      }
      return spread;
    }();
    uint32_t word = 0;
    for (size_t k = 0; k < count; k++) word |= SPREAD[bytes[k * stride]] << 2 * k;
    return word;
  }

  std::vector<Buffer> buffers_;
};

}  // namespace byheart::ternary
