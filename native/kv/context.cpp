#include "kv/context.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "buffer.h"

namespace byheart {
namespace {

bool is_known(Format format) {
  auto known = [](int bits) { return bits == EXACT || (bits >= MIN_BITS && bits <= MAX_BITS); };
  return known(format.key_bits) && known(format.value_bits) &&
         (format.tokens == 32 || format.tokens == 64 || format.tokens == MAX_TOKENS);
}

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

void check(Shape shape) {
  require(shape.is_supported(), "heads must have a size that is a multiple of 32, up to 256");
  require(double(shape.layers) * shape.heads * page_bytes(exact_format(MAX_TOKENS), shape.dim) < 4e9, "too many heads");
}

}  // namespace

KVBlock::KVBlock(Shape shape, Format format) : shape(shape) {
  size_t each = page_bytes(format, shape.dim);
  for (int i = 0; i <= shape.pages(); i++) starts_.push_back(uint32_t(i * each));
  auto buffer = std::make_shared<Buffer>();
  bytes_ = buffer->reserve(size());
  owner_ = buffer;
  memset(bytes_, 0, size());
  for (int i = 0; i < shape.pages(); i++) memcpy(bytes_ + starts_[i], &format, sizeof format);
}

KVBlock::KVBlock(Shape shape, const uint8_t* bytes, size_t size, std::shared_ptr<void> owner)
    : shape(shape), owner_(std::move(owner)), bytes_(const_cast<uint8_t*>(bytes)) {
  check(shape);
  starts_.reserve(shape.pages() + 1);
  size_t at = 0;
  for (int i = 0; i < shape.pages(); i++) {
    PageHeader header;
    require(at + sizeof header <= size, "a KV block is cut short");
    memcpy(&header, bytes + at, sizeof header);
    require(is_known(header.format), "a page has an unknown format");
    require(i == 0 || header.format.tokens == format(0, 0).tokens, "a KV block's pages differ in size");
    require(std::isfinite(header.key_unit) && std::isfinite(header.value_unit), "a page's scale is not finite");
    starts_.push_back(uint32_t(at));
    size_t each = page_bytes(header.format, shape.dim);
    __builtin_prefetch(bytes + at + 8 * each);
    at += each;
  }
  require(at == size, "a KV block's size does not match its pages");
  starts_.push_back(uint32_t(at));
}

bool KVBlock::is_exact() const {
  for (int i = 0; i < shape.pages(); i++) {
    if (format(0, i).key_bits != EXACT || format(0, i).value_bits != EXACT) return false;
  }
  return true;
}

std::shared_ptr<KVBlock> KVBlock::compacted() const {
  size_t size = 0, at = 0;
  for (int i = 0; i < shape.pages(); i++) size += page_bytes(format(0, i), shape.dim);
  auto buffer = std::make_shared<Buffer>();
  buffer->reserve(size);
  for (int i = 0; i < shape.pages(); at += page_bytes(format(0, i++), shape.dim)) {
    memcpy(buffer->data() + at, page(0, i), page_bytes(format(0, i), shape.dim));
  }
  return std::make_shared<KVBlock>(shape, buffer->data(), size, buffer);
}

Context::Context(Shape shape, Policy policy, const Kernels& kernels) : shape(shape), kernels(kernels), policy(policy) {
  check(shape);
  require(is_known(policy.format), "keys and values take 2 to 8 bits, or 16, in pages of 32, 64 or 128 tokens");
  require(policy.first >= 0 && policy.recent >= 0 && policy.shortlist >= 0, "windows and shares cannot be negative");
  const Selector* selector = policy.selector.get();
  require(!selector || (selector->biases.size() == size_t(shape.pages()) * 2 * WIDTHS &&
                        selector->weights.size() == 2 * WIDTHS * FEATURES),
          "the selector is for another shape");
}

void Context::attach(std::shared_ptr<KVBlock> block, int tokens, int shift) {
  require(block && block->shape == shape, "the KV block is of another shape");
  require(block->format(0, 0).tokens == page_tokens(), "the KV block has pages of another size");
  require(tokens > 0 && tokens <= page_tokens(), "a KV block holds at least one token, and at most a page of them");
  close();
  slots.push_back({std::move(block), nullptr, length, tokens, shift});
  length += tokens;
}

void Context::adopt(std::shared_ptr<KVBlock> exact, int tokens) {
  require(exact && exact->is_exact(), "only an exact KV block can be sealed");
  attach(std::move(exact), tokens, 0);
  std::swap(slots.back().exact, slots.back().sealed);
  close();
}

void Context::mark(int start, const std::vector<int>& landmarks) {
  require(std::is_sorted(landmarks.begin(), landmarks.end()), "landmarks come in order");
  landmarks_.erase(std::lower_bound(landmarks_.begin(), landmarks_.end(), start), landmarks_.end());
  landmarks_.insert(landmarks_.end(), landmarks.begin(), landmarks.end());
}

// A block that was closed early counts too: it ends a text or a turn, so every head of the next one looks at it.
bool Context::is_landmark(const Slot& slot) const {
  auto first = std::lower_bound(landmarks_.begin(), landmarks_.end(), slot.start);
  return slot.tokens < page_tokens() || (first != landmarks_.end() && *first < slot.start + slot.tokens);
}

void Context::prepare_seal(Slot& slot) {
  Format format = policy.selector ? exact_format(page_tokens()) : policy.format;
  bool stays = &slot - slots.data() < policy.first ||
               (!policy.selector && format.key_bits == EXACT && format.value_bits == EXACT);
  slot.sealed = stays ? slot.exact : std::make_shared<KVBlock>(shape, format);
  slot.loose = !stays && policy.selector;
}

void Context::seal(const Slot& slot, int layer, int head) {
  if (!slot.sealed || slot.sealed == slot.exact || !finite) return;
  const uint8_t* exact = slot.exact->page(layer, head);
  Format format = policy.format;
  if (policy.selector) {
    Spread spreads[2];
    kernels.measure(exact, shape.dim, slot.tokens, spreads);
    float position = std::log2(1 + float(std::min(slot.start, FARTHEST)) / 64);
    format.key_bits = policy.selector->choose(layer * shape.heads + head, 0, position, spreads[0]);
    format.value_bits = policy.selector->choose(layer * shape.heads + head, 1, position, spreads[1]);
    if (is_landmark(slot)) {
      format.key_bits = std::max<uint8_t>(format.key_bits, MAX_BITS);
      format.value_bits = std::max<uint8_t>(format.value_bits, MAX_BITS);
    }
  }
  kernels.seal(exact, shape.dim, slot.tokens, format, slot.sealed->page(layer, head));
}

void Context::close() {
  if (!slots.empty() && !slots.back().sealed) {
    prepare_seal(slots.back());
    for (int i = 0; i < shape.pages(); i++) seal(slots.back(), i / shape.heads, i % shape.heads);
  }
  keep_exact_from(int(slots.size()));
  retractable_ = 0;
}

void Context::retract(int tokens) {
  require(tokens >= 0 && tokens <= retractable_, "only tokens of the latest decoding run can be taken back");
  retractable_ -= tokens, length -= tokens;
  for (; tokens && tokens >= slots.back().tokens; slots.pop_back()) tokens -= slots.back().tokens;
  if (!tokens) return;
  Slot& slot = slots.back();
  slot.sealed.reset(), slot.tokens -= tokens;
  // A short block's spare tokens are sealed and stored with it, so they go back to zero.
  const uint16_t zeros[MAX_DIM] = {};
  for (int i = 0; i < shape.pages(); i++) {
    for (int t = 0; t < tokens; t++) kernels.append(slot.exact->page(0, i), shape.dim, slot.tokens + t, zeros, zeros);
  }
}

Places Context::extend(int tokens) {
  require(tokens > 0, "a run needs tokens");
  Places places{-1, tokens};
  while (tokens) {
    if (slots.empty() || slots.back().sealed) {
      slots.push_back({nullptr, std::make_shared<KVBlock>(shape, exact_format(page_tokens())), length, 0, 0});
    }
    Slot& slot = slots.back();
    if (places.first < 0) places.first = int(slots.size() - 1) * page_tokens() + slot.tokens;
    int taken = std::min(tokens, page_tokens() - slot.tokens);
    slot.tokens += taken, length += taken, tokens -= taken;
    if (slot.tokens == page_tokens()) prepare_seal(slot);
  }
  return places;
}

void Context::write(int index, int layer, int head, Places places, int row, Heads<uint16_t> keys, Heads<uint16_t> values) {
  const Slot& slot = slots[index];
  int start = index * page_tokens();
  for (int t = std::max(places.first - start, 0); t < slot.tokens; t++) {
    int from = row + start + t - places.first;
    if (!kernels.append(slot.exact->page(layer, head), shape.dim, t, keys.at(from, head), values.at(from, head))) {
      finite = false;
    }
  }
  seal(slot, layer, head);
}

// A decoding run may be taken back, so it keeps what its first token saw exact.
void Context::settle(Places places, bool decoding) {
  keep_exact_from(decoding ? places.first / page_tokens() - policy.recent : int(slots.size()) - 1);
  retractable_ = decoding ? places.count : 0;
}

// Frees the exact blocks before `first`, and the spare bytes of those just sealed.
void Context::keep_exact_from(int first) {
  for (int i = int(slots.size()) - 1; i >= 0 && slots[i].exact; i--) {
    if (std::exchange(slots[i].loose, false)) slots[i].sealed = slots[i].sealed->compacted();
    if (i < first) slots[i].exact.reset();
  }
}

}  // namespace byheart
