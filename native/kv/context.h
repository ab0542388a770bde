// What one sequence attends to: a list of KV blocks, each the pages of the same tokens for every layer and head.
#pragma once

#include <atomic>
#include <memory>
#include <tuple>
#include <vector>

#include "kv/policy.h"

namespace byheart {

struct Shape {
  int layers, heads, dim;  // KV heads, and their size

  int pages() const { return layers * heads; }
  bool operator==(const Shape& other) const {
    return layers == other.layers && heads == other.heads && dim == other.dim;
  }
  bool is_supported() const { return layers > 0 && heads > 0 && dim > 0 && dim % 32 == 0 && dim <= MAX_DIM; }
};

template <class Number>
struct Heads {
  const char* data;
  size_t token_bytes, head_bytes;

  const Number* at(int token, int head) const { return (const Number*)(data + token * token_bytes + head * head_bytes); }
};

// The pages of the same tokens, one after another by layer and then head. Segments hold blocks exactly so.
class KVBlock {
 public:
  // A blank one, to be written.
  KVBlock(Shape shape, Format format);
  // Stored bytes, which `owner` keeps alive. Throws unless they are exactly a block of this shape.
  KVBlock(Shape shape, const uint8_t* bytes, size_t size, std::shared_ptr<void> owner);

  // A copy with no gaps, of a block whose pages were written narrower than it had room for.
  std::shared_ptr<KVBlock> compacted() const;

  const Shape shape;
  uint8_t* page(int layer, int head) const { return bytes_ + starts_[layer * shape.heads + head]; }
  size_t page_size(int layer, int head) const { return page(layer, head + 1) - page(layer, head); }
  Format format(int layer, int head) const { return *reinterpret_cast<const Format*>(page(layer, head)); }
  bool is_exact() const;
  const uint8_t* bytes() const { return bytes_; }
  size_t size() const { return starts_.back(); }

 private:
  std::shared_ptr<void> owner_;
  uint8_t* bytes_;
  std::vector<uint32_t> starts_;
};

// A block's place in a context.
struct Slot {
  std::shared_ptr<KVBlock> sealed;  // what is stored, and what later tokens see; null until the block is whole
  std::shared_ptr<KVBlock> exact;   // the float16 original, while it is in the live tail
  int start;                        // the position of its first token
  int tokens;
  int shift;           // how far the tokens now lie from the positions at which they were computed
  bool loose = false;  // `sealed` still has room for pages of any width
};

// Tokens that Context::extend made room for. A place is slot * page size + token.
struct Places {
  int first, count;
};

class Context {
 public:
  Context(Shape shape, Policy policy, const Kernels& kernels);

  // Closes the live tail and adds a stored block, of which `tokens` count.
  void attach(std::shared_ptr<KVBlock> block, int tokens, int shift);
  // Adds an exact block that was written elsewhere, and closes it.
  void adopt(std::shared_ptr<KVBlock> exact, int tokens);
  // Seals the last block although it is short. The next token starts a new one.
  void close();
  // Gives the positions of the landmarks from `start` on, in order.
  void mark(int start, const std::vector<int>& landmarks);
  // Takes back the last tokens of the latest decoding run, as if they had never been written.
  void retract(int tokens);

  // New tokens take three steps: room is made, each layer and head is written, and the run is settled.
  Places extend(int tokens);
  // Writes those of `places` that lie in one slot, and seals its page if they fill it. `row` is the first place's.
  void write(int slot, int layer, int head, Places places, int row, Heads<uint16_t> keys, Heads<uint16_t> values);
  void settle(Places places, bool decoding);

  int page_tokens() const { return policy.format.tokens; }

  const Shape shape;
  const Kernels& kernels;
  Policy policy;
  std::vector<Slot> slots;
  int length = 0;  // the position of the next token
  std::atomic<bool> finite{true};
  // While `listening`, each run leaves its queries here, times the attention's scale: [layer][token][head][channel].
  bool listening = false;
  std::vector<float> queries;
  std::vector<std::tuple<float, int>> variants;  // and each layer's soft cap and window

 private:
  void prepare_seal(Slot& slot);
  void seal(const Slot& slot, int layer, int head);
  void keep_exact_from(int slot);
  bool is_landmark(const Slot& slot) const;
  std::vector<int> landmarks_;
  int retractable_ = 0;
};

}  // namespace byheart
