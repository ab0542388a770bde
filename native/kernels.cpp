// Compiled once for each instruction set. It calls no inline library function: simd.h says why.
#include "kernels.h"

#include "simd/simd.h"

namespace byheart {
namespace {

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE int most(int a, int b) { return a > b ? a : b; }

#include "kv/codec.inc"
#include "kv/unpack.inc"
#include "attention/dots.inc"
#include "attention/decode.inc"
#include "attention/prefill.inc"

#if defined(BYHEART_AVX512) || defined(BYHEART_AVX2)
#include "matmul/multiply.inc"
#define PRODUCTS multiply_few, packed_bytes, pack_inputs, multiply_panel
#else
#define PRODUCTS nullptr, nullptr, nullptr, nullptr
#endif

}  // namespace

#if defined(BYHEART_AVX512)
const Kernels avx512_kernels = {"avx512", append, seal, measure, decode, attend, read, rotate, PRODUCTS};
#elif defined(BYHEART_AVX2)
const Kernels avx2_kernels = {"avx2", append, seal, measure, decode, attend, read, rotate, PRODUCTS};
#elif defined(BYHEART_NEON)
const Kernels neon_kernels = {"neon", append, seal, measure, decode, attend, read, rotate, PRODUCTS};
#else
const Kernels portable_kernels = {"portable", append, seal, measure, decode, attend, read, rotate, PRODUCTS};
#endif

}  // namespace byheart
