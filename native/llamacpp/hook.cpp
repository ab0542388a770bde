#include "llamacpp/hook.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <stdexcept>

namespace byheart {
namespace {

using ggml::Tensor;

float float_param(const Tensor& node, int index) {
  float value;
  memcpy(&value, node.op_params + index, sizeof value);
  return value;
}

void rewrite(Tensor& node, ggml::Custom custom) {
  node.op = ggml::CUSTOM;
  memset(node.op_params, 0, sizeof node.op_params);
  memcpy(node.op_params, &custom, sizeof custom);
}

// The node that last changed the queries, looking through views and through scaling a whole head by one number.
const Tensor* origin_of(const Tensor* node) {
  while (node->op == ggml::VIEW || node->op == ggml::PERMUTE || node->op == ggml::RESHAPE || node->op == ggml::CONT ||
         node->op == ggml::SCALE || (node->op == ggml::MUL && node->src[1]->ne[0] == 1)) {
    node = node->src[0];
  }
  return node;
}

// Whether there is a ROPE node between the projection of the queries and `node`.
bool follows_rope(const Tensor* node) {
  if (!node || node->op == ggml::MUL_MAT) return false;
  return node->op == ggml::ROPE || std::any_of(std::begin(node->src), std::end(node->src), follows_rope);
}

// The angles that ggml's ROPE node turns by, without YaRN's magnitude: queries and keys already carry that.
std::optional<Rope> rope_of(const Tensor& node) {
  int width = node.op_params[1], mode = node.op_params[2];
  if ((mode != ggml::ROPE_NORMAL && mode != ggml::ROPE_NEOX) || node.op_params[15] != 0) return std::nullopt;
  double base = float_param(node, 5), scale = float_param(node, 6), extrapolation = float_param(node, 7);
  // YaRN leaves alone the pairs that turn often within the original window, and scales the slow ones.
  auto pair_turning = [&](double turns) {
    return width * std::log(node.op_params[4] / (turns * 6.283185307179586)) / (2 * std::log(base));
  };
  double fast = pair_turning(float_param(node, 9)), slow = pair_turning(float_param(node, 10));
  if (node.op_params[3] == 0) fast = std::floor(fast), slow = std::ceil(slow);
  fast = std::max(fast, 0.0), slow = std::min(slow, width - 1.0);
  const float* factors = node.src[2] ? static_cast<const float*>(node.src[2]->data) : nullptr;
  Rope rope{{}, mode == ggml::ROPE_NEOX};
  for (int i = 0; i < width / 2; i++) {
    double kept = extrapolation ? extrapolation * (1 - std::clamp((i - fast) / std::max(slow - fast, 1e-3), 0.0, 1.0)) : 0;
    rope.frequencies.push_back(std::pow(base, -2.0 * i / width) / (factors ? factors[i] : 1) * (kept + (1 - kept) * scale));
  }
  return rope;
}

const char* refusal_of(const Tensor& node) {
  const Tensor &queries = *node.src[0], &keys = *node.src[1], &values = *node.src[2], *mask = node.src[3];
  if (float_param(node, 1) != 0) return "its attention has ALiBi";
  if (!mask || mask->op != ggml::NONE || mask->type != ggml::F16) return "it computes its own attention mask";
  if (node.src[4]) return "its attention has learned sinks";
  if (queries.type != ggml::F32 || keys.type != ggml::F16 || values.type != ggml::F16) return "its cache is not float16";
  if (keys.ne[0] != values.ne[0] || keys.ne[2] != values.ne[2]) return "its keys and values differ in shape";
  if (!Shape{1, int(keys.ne[2]), int(keys.ne[0])}.is_supported()) return "its head size is not a multiple of 32 up to 256";
  return nullptr;
}

// How many keys the first query may see.
int visible_in(const Tensor& mask) {
  constexpr uint16_t MINUS_INFINITY = 0xFC00;
  const uint16_t* row = static_cast<const uint16_t*>(mask.data);
  return int(mask.ne[0] - std::count(row, row + mask.ne[0], MINUS_INFINITY));
}

// Sends the batch's keys or values to the first cells of llama.cpp's cache, where attention expects them. A model with
// recurrent layers keeps a cell for each sequence, and llama.cpp would write around those.
void write_from_the_start(const Tensor& node) {
  const Tensor& cells = *node.src[1];
  if (!node.view_src || strncmp(node.view_src->name, "cache_", 6) || cells.type != ggml::I64) return;
  if (cells.op == ggml::NONE) std::iota((int64_t*)cells.data, (int64_t*)cells.data + cells.ne[0], 0);
}

// Our kernels for a MUL_MAT or MUL_MAT_ID node, or null if it is left to ggml.
const MatmulKernels* matmul_kernels_of(const Tensor& node, const Kernels& kernels) {
  const Tensor &weights = *node.src[0], &inputs = *node.src[1];
  const MatmulKernels* found = kernels.find_matmul ? kernels.find_matmul(weights.type) : nullptr;
  bool plain = !weights.extra && !weights.view_src && weights.op == ggml::NONE;  // repacked weights have `extra`
  bool flat = weights.ne[3] * inputs.ne[3] == 1 && (node.src[2] || weights.ne[2] * inputs.ne[2] == 1);
  bool floats = inputs.type == ggml::F32 && inputs.nb[0] == sizeof(float) && inputs.ne[1] * inputs.ne[2] > 0;
  return plain && flat && floats ? found : nullptr;
}

// A matmul with experts has their numbers as its third source, and its tokens in the third dimension.
MatmulOp matmul_op_of(const Tensor& node, const Kernels& kernels) {
  const Tensor &weights = *node.src[0], &inputs = *node.src[1], *choices = node.src[2];
  int axis = choices ? 2 : 1;
  MatmulOp op{kernels.find_matmul(weights.type), static_cast<const uint8_t*>(weights.data),
              static_cast<const float*>(inputs.data), static_cast<float*>(node.data),
              int(weights.ne[1]), int(weights.ne[0]), int(inputs.ne[axis]), inputs.nb[axis] / sizeof(float)};
  if (choices) {
    op.choices = static_cast<const int32_t*>(choices->data);
    op.experts = int(weights.ne[2]), op.chosen = int(choices->ne[0]);
    op.choices_stride = choices->nb[1] / sizeof(int32_t);
    op.choice_input_stride = inputs.ne[1] == 1 ? 0 : inputs.nb[1] / sizeof(float);
  }
  return op;
}

template <class Number>
Heads<Number> heads_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data), tensor.nb[1], tensor.nb[2]};
}

}  // namespace

bool Hook::on_node(Tensor* node, bool, void* user) {
  Hook& hook = *static_cast<Hook*>(user);
  if (node->op == ggml::FLASH_ATTN_EXT) {
    if (hook.active_) hook.take_attention(*node);
    else hook.probe(*node);
  } else if (node->op == ggml::MUL_MAT || node->op == ggml::MUL_MAT_ID) {
    if (hook.active_) hook.take_matmul(*node);
    else hook.count_matmul(*node);
  } else if (node->op == ggml::SET_ROWS && hook.active_) {
    write_from_the_start(*node);
  } else if (node->op == ggml::ROPE) {
    hook.set_factors(*node);
  }
  return false;  // we need no result, so the graph runs in one piece
}

void Hook::restart() {
  sites_.clear(), refusal.clear(), visible.clear(), windows.clear();
  shape = {}, movable = true, active_ = false, all_weights_ = hooked_weights_ = 0;
}

void Hook::set_factors(Tensor& node) {
  const Tensor* own = node.src[2];
  if (!own || own == &factors_ || !strstr(own->name, "rope_factors") || own->ne[0] != int64_t(factors.size())) return;
  factors_ = *own, factors_.data = factors.data();
  node.src[2] = &factors_;
}

void Hook::probe(const Tensor& node) {
  const Tensor &queries = *node.src[0], &keys = *node.src[1], &origin = *origin_of(&queries);
  Shape seen{shape.layers, int(keys.ne[2]), int(keys.ne[0])};
  int seen_group = int(queries.ne[2] / keys.ne[2]);
  if (const char* reason = refusal_of(node)) refusal = reason;
  else if (shape.layers && (!(seen == shape) || seen_group != group)) refusal = "its layers' heads differ in shape";
  shape = seen, group = seen_group;
  visible.push_back(refusal.empty() ? visible_in(*node.src[3]) : 0), windows.push_back(0);
  // A layer with no ROPE node has no positions. One that changes its queries after that node cannot be moved.
  std::optional<Rope> rope;
  if (origin.op == ggml::ROPE) rope = rope_of(origin);
  else if (!follows_rope(&origin)) rope = Rope{};
  movable &= rope && 2 * rope->frequencies.size() <= size_t(shape.dim);
  sites_.push_back({this, shape.layers++, float_param(node, 0), float_param(node, 2), movable ? *rope : Rope{}});
}

// A graph that llama.cpp reuses keeps its rewritten nodes, so nothing that changes by batch is set here.
void Hook::take_attention(Tensor& node) {
  const Tensor &queries = *node.src[0], &keys = *node.src[1];
  // Runs of equal length come folded into the fourth dimension, in the same order.
  bool fits = sites_taken_ < shape.layers && !refusal_of(node) && queries.ne[1] * queries.ne[3] == rows_ &&
              (queries.ne[3] == 1 || queries.nb[3] == queries.nb[1] * queries.ne[1]) && keys.ne[0] == shape.dim &&
              keys.ne[1] >= rows_ && keys.ne[2] == shape.heads && queries.ne[2] == shape.heads * group;
  if (fits) rewrite(node, {run_attention, ggml::ALL_THREADS, &sites_[sites_taken_++]});
}

void Hook::count_matmul(const Tensor& node) {
  const Tensor& weights = *node.src[0];
  double count = double(weights.ne[0]) * weights.ne[1] * (node.src[2] ? node.src[2]->ne[0] : weights.ne[2]);
  all_weights_ += count;
  if (matmul_kernels_of(node, kernels_)) hooked_weights_ += count;
}

void Hook::take_matmul(Tensor& node) {
  if (!matmul_kernels_of(node, kernels_)) return;
  matmul_.prepare(matmul_op_of(node, kernels_), threads_);
  rewrite(node, {run_matmul, ggml::ALL_THREADS, this});
}

void Hook::run_attention(Tensor* node, int thread, int threads, void* user) {
  AttentionSite& site = *static_cast<AttentionSite*>(user);
  Layer layer{site.index, site.scale, &site.rope, heads_of<float>(*node->src[0]), heads_of<uint16_t>(*node->src[1]),
              heads_of<uint16_t>(*node->src[2]), static_cast<float*>(node->data), site.cap,
              site.hook->windows[site.index]};
  site.hook->batch_.attend(layer, thread, threads);
  if (thread == 0) site.hook->sites_run_++;
}

void Hook::run_matmul(Tensor* node, int thread, int threads, void* user) {
  Hook& hook = *static_cast<Hook*>(user);
  hook.matmul_.run(matmul_op_of(*node, hook.kernels_), thread, threads, node->src[1]);
}

void Hook::begin(const std::vector<Run>& runs) {
  if (!refusal.empty() || runs.empty() || !(runs[0].context->shape == shape) || windows.size() != sites_.size()) {
    throw std::invalid_argument("the hook cannot serve these contexts");
  }
  batch_.begin(runs, group, threads_);
  matmul_.invalidate();
  active_ = true, rows_ = sites_taken_ = sites_run_ = 0;
  for (const Run& run : runs) rows_ += run.tokens;
}

std::vector<Rope> Hook::ropes() const {
  std::vector<Rope> ropes;
  for (const AttentionSite& site : sites_) ropes.push_back(site.rope);
  return ropes;
}

void Hook::end() {
  batch_.end();
  if (sites_run_ != shape.layers) throw std::runtime_error("llama.cpp's graph did not pass every layer through the hook");
}

}  // namespace byheart
