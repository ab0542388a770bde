#include "matmul/driver.h"

#include <algorithm>
#include <numeric>

namespace byheart {
namespace {

int count_of(int total, int each) { return (total + each - 1) / each; }

}  // namespace

void Multiplier::prepare(const Product& p, int threads) {
  const auto& gemv = p.kernels->gemv;
  const auto& gemm = p.kernels->gemm;
  size_t chunks = count_of(p.columns, CHUNK), pairs = size_t(p.tokens) * p.chosen;
  size_t sums = sizeof(float) * PANEL_ROWS * (pairs + gemm.tile_tokens);
  if (int(workers_.size()) < threads) workers_.resize(threads);
  for (Worker& worker : workers_) {
    worker.scratch.reserve(std::max(gemv.chunk_bytes * chunks * gemv.most_tokens, sums));
    worker.ends.reserve(p.experts + 1), worker.tokens.reserve(pairs);
    worker.few.reserve(p.experts), worker.many.reserve(p.experts), worker.tiles.reserve(p.experts);
  }
  size_t short_tiles = std::min<size_t>(p.experts, pairs / (gemv.most_tokens + 1));  // each expert's last
  tiles_.reserve(gemm.tile_bytes * chunks * (pairs / gemm.tile_tokens + short_tiles));
  forget();
}

void Multiplier::run(const Product& p, int thread, int threads, const void* source) {
  Worker& worker = workers_[thread];
  plan(p, worker);
  run_few(p, worker, thread, threads);
  if (!worker.many.empty()) run_many(p, worker, thread, threads, source);
}

// Sorts the tokens by expert, and the experts by the kernel that suits their number of tokens.
void Multiplier::plan(const Product& p, Worker& worker) const {
  auto expert_of = [&](int token, int choice) { return p.choices ? p.choices[token * p.choices_stride + choice] : 0; };
  std::vector<int>& ends = worker.ends;
  ends.assign(p.experts + 1, 0);
  for (int token = 0; token < p.tokens; token++) {
    for (int choice = 0; choice < p.chosen; choice++) ends[expert_of(token, choice) + 1]++;
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());  // each is now its expert's start, until that is filled
  worker.tokens.resize(ends.back());
  for (int token = 0; token < p.tokens; token++) {
    for (int choice = 0; choice < p.chosen; choice++) {
      worker.tokens[ends[expert_of(token, choice)]++] = {p.inputs + token * p.input_stride + choice * p.choice_input_stride,
                                                         p.outputs + (size_t(token) * p.chosen + choice) * p.rows};
    }
  }

  worker.few.clear(), worker.many.clear(), worker.tiles.clear();
  size_t row_bytes = size_t(p.columns / p.kernels->block_columns) * p.kernels->block_bytes;
  uint8_t* tiles = tiles_.data();
  for (int expert = 0, start = 0; expert < p.experts; start = ends[expert++]) {
    Matmul m{p.weights + row_bytes * p.rows * expert, worker.tokens.data() + start, p.rows, p.columns, ends[expert] - start,
             count_of(p.columns, CHUNK), row_bytes};
    if (m.count > p.kernels->gemv.most_tokens) {
      worker.many.push_back(m), worker.tiles.push_back(tiles);
      tiles += p.kernels->gemm.tile_bytes * m.chunks * count_of(m.count, p.kernels->gemm.tile_tokens);
    } else if (m.count) {
      worker.few.push_back(m);
    }
  }
}

// The experts' rows are laid end to end, and each thread takes one stretch, which keeps its reading of memory in order.
void Multiplier::run_few(const Product& p, Worker& worker, int thread, int threads) const {
  int64_t rows = int64_t(p.rows) * worker.few.size(), end = rows * (thread + 1) / threads;
  for (int64_t row = rows * thread / threads; row < end;) {
    const Matmul& m = worker.few[row / p.rows];
    int first = int(row % p.rows), count = int(std::min<int64_t>(p.rows - first, end - row));
    p.kernels->gemv.pack(m, worker.scratch.data());
    p.kernels->gemv.multiply(m, first, first + count, worker.scratch.data());
    row += count;
  }
}

void Multiplier::run_many(const Product& p, Worker& worker, int thread, int threads, const void* source) {
  const auto& gemm = p.kernels->gemm;
  const std::vector<Matmul>& many = worker.many;
  if (!source || source != packed_.source || p.choices != packed_.choices || p.kernels != packed_.kernels) {
    for (size_t i = 0, turn = 0; i < many.size(); i++) {
      for (int tile = 0; tile * gemm.tile_tokens < many[i].count; tile++) {
        for (int chunk = 0; chunk < many[i].chunks; chunk++) {
          if (int(turn++ / 4 % threads) == thread) gemm.pack(many[i], chunk, tile, worker.tiles[i]);
        }
      }
    }
  }
  team_.meet(threads);
  if (thread == 0) packed_ = {source, p.choices, p.kernels};

  // Each thread takes its next panel early, so that it can fetch those weights while it works.
  const int panels = count_of(p.rows, PANEL_ROWS), jobs = panels * int(many.size());
  auto first_row = [&](int job) { return job % panels * PANEL_ROWS; };
  for (int job = thread; job < jobs;) {
    int next = threads + team_.next_job();
    const uint8_t* ahead = next < jobs ? many[next / panels].weights + first_row(next) * many[0].row_bytes : nullptr;
    gemm.multiply(many[job / panels], first_row(job), ahead, worker.tiles[job / panels], (float*)worker.scratch.data());
    job = next;
  }
}

}  // namespace byheart
