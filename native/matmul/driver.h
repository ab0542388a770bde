// Shares one node's matmuls among threads: a single one, or one for each expert that tokens chose.
#pragma once

#include <vector>

#include "buffer.h"
#include "matmul/matmul.h"
#include "threads/barrier.h"

namespace byheart {

// outputs[token][choice][rows] = weights[expert][rows][columns] times inputs[token][choice][columns]
struct MatmulOp {
  const MatmulKernels* kernels;
  const uint8_t* weights;
  const float* inputs;
  float* outputs;
  int rows, columns, tokens;
  size_t input_stride;  // floats from one token to the next

  // A dense matmul has one expert, and no `choices`.
  const int32_t* choices = nullptr;  // [token][choice]
  int experts = 1, chosen = 1;
  size_t choices_stride = 0;
  size_t choice_input_stride = 0;  // 0 where a token's experts share their input
};

class MatmulDriver {
 public:
  // Drops the packed inputs, when the sources that `run` was given no longer hold the same numbers.
  void invalidate() { packed_ = {}; }

  // Allocates the buffers for an operation. Call it for each before the threads start.
  void prepare(const MatmulOp& op, int threads);

  // Operations that name the same `source` one after another have the same inputs, which are packed only once.
  void run(const MatmulOp& op, int thread, int threads, const void* source = nullptr);

 private:
  // Each thread sorts the tokens by expert for itself, which is quicker than waiting for one that does.
  struct alignas(64) Worker {
    std::vector<int> ends;  // of each expert's tokens
    std::vector<Token> tokens;
    std::vector<Matmul> gemvs, gemms;
    std::vector<uint8_t*> tiles;  // where each of `gemms` has its packed inputs
    Buffer scratch;
  };

  struct Packed {
    const void* source;
    const int32_t* choices;
    const MatmulKernels* kernels;
  };

  void plan(const MatmulOp& op, Worker& worker) const;
  void run_gemv(const MatmulOp& op, Worker& worker, int thread, int threads) const;
  void run_gemm(const MatmulOp& op, Worker& worker, int thread, int threads, const void* source);

  Barrier barrier_;
  std::vector<Worker> workers_;
  Buffer tiles_;
  Packed packed_{};  // what `tiles_` holds
};

}  // namespace byheart
