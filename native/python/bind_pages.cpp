// KV blocks and contexts, for Python.
#include "python/bindings.h"
#include "simd/dispatch.h"

namespace byheart {
namespace {

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Numbers = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;

Shape shape_of(Sizes sizes) { return {std::get<0>(sizes), std::get<1>(sizes), std::get<2>(sizes)}; }

auto floats(size_t count) { return std::make_shared<std::vector<float>>(count); }

auto decode(const KVBlock& block) {
  auto [layers, heads, dim] = block.shape;
  size_t size = block.format(0, 0).tokens, each = size * dim, pages = block.shape.pages();
  auto numbers = floats(2 * pages * each);
  {
    nb::gil_scoped_release unlocked;
    const Kernels& kernels = *usable_kernels()[0];
    for (size_t i = 0; i < pages; i++) {
      kernels.dequantize(block.page(0, int(i)), dim, &(*numbers)[i * each], &(*numbers)[(pages + i) * each]);
    }
  }
  return view(numbers->data(), {2, size_t(layers), size_t(heads), size, size_t(dim)}, numbers);
}

auto widths(const KVBlock& block) {
  auto bits = std::make_shared<std::vector<uint8_t>>();
  for (int i = 0; i < block.shape.pages(); i++) {
    bits->insert(bits->end(), {block.format(0, i).key_bits, block.format(0, i).value_bits});
  }
  return view(bits->data(), {size_t(block.shape.layers), size_t(block.shape.heads), 2}, bits);
}

auto spreads(const KVBlock& block, int tokens) {
  auto numbers = floats(4 * block.shape.pages());
  const Kernels& kernels = *usable_kernels()[0];
  if (!block.is_exact() || tokens < 1 || tokens > block.format(0, 0).tokens) {
    throw std::invalid_argument("spreads are those of an exact KV block's tokens");
  }
  for (int i = 0; i < block.shape.pages(); i++) {
    kernels.measure(block.page(0, i), block.shape.dim, tokens, reinterpret_cast<Spread*>(&(*numbers)[4 * i]));
  }
  return view(numbers->data(), {size_t(block.shape.layers), size_t(block.shape.heads), 2, 2}, numbers);
}

void write(Context& context, const AnyArray& keys, const AnyArray& values, bool decoding) {
  auto [layers, heads, dim] = context.shape;
  for (const AnyArray& array : {keys, values}) {
    if (array.ndim() != 4 || array.shape(0) != size_t(layers)) throw std::invalid_argument("every layer must be written");
  }
  size_t tokens = keys.shape(1);
  auto some_keys = heads_in<uint16_t>(keys, tokens, heads, dim), some_values = heads_in<uint16_t>(values, tokens, heads, dim);
  nb::gil_scoped_release unlocked;
  Places places = context.extend(int(tokens));
  for (int layer = 0; layer < layers; layer++) {
    for (int slot = places.first / context.page_tokens(); slot < int(context.slots.size()); slot++) {
      for (int head = 0; head < heads; head++) context.write(slot, layer, head, places, 0, some_keys, some_values);
    }
    some_keys.data += 2 * keys.stride(0), some_values.data += 2 * values.stride(0);
  }
  context.settle(places, decoding);
}

}  // namespace

void bind_pages(nb::module_& m) {
  m.def("page_bytes", [](uint8_t keys, uint8_t values, uint8_t tokens, int dim) {
    return page_bytes({keys, values, tokens}, dim);
  });

  nb::class_<Policy>(m, "Policy")
      .def("__init__",
           [](Policy* self, uint8_t keys, uint8_t values, uint8_t tokens, int first, int recent, float shortlist) {
             new (self) Policy{{keys, values, tokens}, first, recent, shortlist, nullptr};
           })
      .def("select", [](Policy& self, Numbers biases, Numbers weights) {
        self.selector = std::make_shared<Selector>(
            Selector{{biases.data(), biases.data() + biases.size()}, {weights.data(), weights.data() + weights.size()}});
      });

  nb::class_<KVBlock>(m, "KVBlock")
      .def("__init__",
           [](KVBlock* self, Sizes shape, Bytes bytes) {
             new (self) KVBlock(shape_of(shape), bytes.data(), bytes.size(), std::make_shared<Bytes>(bytes));
           })
      .def("bytes", [](std::shared_ptr<KVBlock> self) { return view(self->bytes(), {self->size()}, self); })
      .def_prop_ro("page_tokens", [](const KVBlock& self) { return self.format(0, 0).tokens; })
      .def("decode", decode)
      .def("widths", widths)
      .def("spreads", spreads);

  nb::class_<Context>(m, "CpuContext", nb::is_weak_referenceable())
      .def("__init__",
           [](Context* self, Sizes shape, const Policy& policy, const std::string& kernels) {
             new (self) Context(shape_of(shape), policy, kernels_named(kernels));
           })
      .def("attach", &Context::attach)
      .def("close", &Context::close, nb::call_guard<nb::gil_scoped_release>())
      .def("seal", &Context::adopt, nb::call_guard<nb::gil_scoped_release>())
      .def("mark", &Context::mark)
      .def("retract", &Context::retract)
      .def("write", write, nb::arg(), nb::arg(), nb::arg("decoding") = false)
      .def("sealed", [](const Context& self, size_t slot) { return self.slots.at(slot).sealed; })
      .def("span",
           [](const Context& self, size_t index) {
             const Slot& slot = self.slots.at(index);
             return std::tuple(slot.sealed ? slot.sealed : slot.exact, slot.tokens, slot.shift);
           })
      .def("queries",
           [](const Context& self) {
             auto copy = std::make_shared<std::vector<float>>(self.queries);
             return view(copy->data(), {copy->size()}, copy);
           })
      .def_ro("variants", &Context::variants)
      .def_rw("listening", &Context::listening)
      .def_rw("length", &Context::length)
      .def_prop_ro("slots", [](const Context& self) { return self.slots.size(); })
      .def_prop_ro("finite", [](const Context& self) { return self.finite.load(); });
}

}  // namespace byheart
