// Shares one matrix product among a team of threads.
#pragma once

#include <algorithm>

#include "kernels.h"
#include "threads/team.h"

namespace byheart {

class Multiplier {
 public:
  explicit Multiplier(const Kernels& kernels) : kernels_(kernels) {}

  // The sources that `run` was given no longer hold the same numbers.
  void forget() { packed_from_ = nullptr; }

  // Makes room for a product. Call it for each before the threads start.
  void prepare(const Product& p, int threads) {
    size_t few = sizeof(int16_t) * FEW_TOKENS * p.columns;
    size_t many = sizeof(float) * PANEL_ROWS * (p.tokens + 64);
    scratch_each_ = std::max(scratch_each_, (std::max(few, many) + 63) / 64 * 64);
    scratch_.reserve(scratch_each_ * threads);
    if (p.tokens > FEW_TOKENS) packed_.reserve(kernels_.packed_bytes(p));
    forget();
  }

  // Products that name the same `source` one after another have the same inputs, which are packed only once.
  void run(const Product& p, int thread, int threads, const void* source = nullptr) {
    uint8_t* scratch = scratch_.data() + scratch_each_ * thread;
    if (p.tokens <= FEW_TOKENS) {
      auto share = [&](int64_t part) { return int(p.rows * part / threads); };
      return kernels_.multiply_few(p, share(thread), share(thread + 1), scratch);
    }
    if (!source || source != packed_from_) kernels_.pack_inputs(p, thread, threads, packed_.data());
    team_.meet(threads);
    if (thread == 0) packed_from_ = source;
    // Each thread takes its next panel early, so that it can fetch those weights while it works.
    for (int row = thread * PANEL_ROWS; row < p.rows;) {
      int next_row = (threads + team_.next_job()) * PANEL_ROWS;
      kernels_.multiply_panel(p, row, next_row, packed_.data(), scratch);
      row = next_row;
    }
  }

 private:
  const Kernels& kernels_;
  Team team_;
  Buffer packed_, scratch_;
  size_t scratch_each_ = 0;
  const void* packed_from_ = nullptr;
};

}  // namespace byheart
