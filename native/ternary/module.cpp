// The Python module byheart._ternary. Its types are in _ternary.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "ternary/operations.h"

namespace nb = nanobind;
using namespace byheart::ternary;
using byheart::WorkerPool;

namespace {

template <class Number, size_t Axes>
using Array = nb::ndarray<Number, nb::ndim<Axes>, nb::c_contig, nb::device::cpu>;

constexpr size_t MAX_SIZE = 1 << 22;  // the sums of more columns could overflow

void require(bool fits) {
  if (!fits) throw std::invalid_argument("the arrays' shapes do not fit each other");
}

int size(size_t count) {
  require(count >= 1 && count <= MAX_SIZE);
  return int(count);
}

void append(Matrix& matrix, Array<const uint8_t, 3> packed, Array<const float, 1> scales) {
  require(packed.shape(1) == padded(matrix.columns, 4) / 4 && packed.shape(2) == scales.size() && scales.size() <= MAX_BASES);
  matrix.append(packed.data(), size(packed.shape(0)), size(scales.size()), scales.data());
}

void multiply(const Operations& self, const Matrix& matrix, Array<const float, 2> inputs, Array<float, 2> outputs,
              std::optional<Array<const float, 1>> norm, bool gated) {
  size_t columns = matrix.columns;
  require(inputs.shape(1) == (gated ? 2 * columns : columns) && (!norm || norm->size() == columns));
  require(outputs.shape(0) == inputs.shape(0) && outputs.shape(1) == size_t(size(matrix.rows)));
  nb::gil_scoped_release unlocked;
  self.multiply(matrix, {inputs.data(), norm ? norm->data() : nullptr, gated, size(inputs.shape(0)), matrix.columns}, outputs.data());
}

void update(const Operations& self, Array<float, 2> state, Array<const float, 2> features, Array<float, 2> outputs, float rate) {
  size_t width = state.shape(0);
  require(state.shape(1) == width && features.shape(1) == width && outputs.shape(1) == width && outputs.size() == features.size());
  nb::gil_scoped_release unlocked;
  self.update({state.data(), features.data(), outputs.data(), rate, size(features.shape(0)), size(width)});
}

void score(const Operations& self, Array<const int16_t, 2> weights, Array<const float, 1> units, Array<const float, 2> inputs,
           Array<float, 2> outputs) {
  require(units.size() == weights.shape(0) && inputs.shape(1) == weights.shape(1));
  require(outputs.shape(0) == inputs.shape(0) && outputs.shape(1) == weights.shape(0));
  nb::gil_scoped_release unlocked;
  self.score({weights.data(), units.data(), inputs.data(), outputs.data(), size(weights.shape(0)), size(weights.shape(1)),
              size(inputs.shape(0))});
}

}  // namespace

NB_MODULE(_ternary, m) {
  nb::set_leak_warnings(false);  // a daemon thread may still hold a matrix at exit
  m.attr("WORKER_POOL") = nb::make_tuple(uintptr_t(&WorkerPool::parallel), uintptr_t(&WorkerPool::thread),
                                  uintptr_t(&WorkerPool::threads));

  nb::class_<Matrix>(m, "Matrix")
      .def("__init__", [](Matrix* self, size_t columns) { new (self) Matrix(size(columns)); })
      .def("append", append)
      .def_ro("rows", &Matrix::rows)
      .def_ro("bytes", &Matrix::bytes);

  // What is written to must not be converted, or a copy would get the result.
  auto any = nb::arg();
  auto written = nb::arg().noconvert();
  nb::class_<Operations>(m, "Operations")
      .def(nb::init<const std::string&, int>())
      .def("multiply", multiply, any, any, written, nb::arg().none(), any)
      .def("update", update, written, any, written, any)
      .def("score", score, any, any, any, written);
}
